from martetl.cli import main

main(prog_name="martetl")
