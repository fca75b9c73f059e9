"""The commands that load: run and verify."""

from pathlib import Path

import click

import martetl


@click.command()
@click.option("--initial/--incremental", default=None, help="Default: initial until a run has published.")
@click.option("--resume", is_flag=True, help="Go on from where the last run failed.")
@click.option("--dry-run", is_flag=True, help="Do the work, report the changes and roll back.")
@click.option("--select", multiple=True, metavar="NAME", help="Only this table and what depends on it.")
@click.option("--force", is_flag=True, help="Allow deletes that would stop the run.")
@click.pass_obj
def run(folder: Path, initial: bool | None, resume: bool, dry_run: bool, select: tuple[str, ...], force: bool) -> None:
    """Load the mart."""
    result = martetl.run(folder, initial=initial, resume=resume, dry_run=dry_run, select=select, force=force)
    for s in result.steps:
        click.echo(
            f"{s.phase} {s.step} {s.status} {s.rows_read} {s.rows_inserted} {s.rows_updated} {s.rows_deleted} {s.message} {s.detail}"
        )


COMMANDS = [run]
