"""martetl beside its peers and beside plain psql. Run `python -m benchmarks --help`."""
