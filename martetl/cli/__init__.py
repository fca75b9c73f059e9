"""The command line: a shell over the library, and the one place where errors become exit codes."""

from importlib import import_module
from pathlib import Path
from typing import Any

import click

from martetl import __version__, errors
from martetl.secrets import hide

_EXIT_CODES = {
    errors.ConfigError: 2,
    errors.AlreadyRunningError: 3,
    errors.PostEtlError: 4,
    errors.OutcomeUnknownError: 5,
}
_MODULES = ["running"]


def exit_code(error: errors.MartetlError) -> int:
    if isinstance(error, errors.CancelledError):
        return 128 + error.signal
    return next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), 1)


class _Martetl(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except errors.MartetlError as error:
            click.echo(hide(f"error: {error}"), err=True)
            ctx.exit(exit_code(error))
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_Martetl, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("-C", "folder", type=click.Path(path_type=Path), default=".", metavar="DIR", help="The project's folder.")
@click.version_option(__version__, prog_name="martetl")
@click.pass_context
def main(context: click.Context, folder: Path) -> None:
    """Load a data mart in stages, all or nothing."""
    context.obj = folder


for _module in _MODULES:
    for _command in import_module(f"martetl.cli.{_module}").COMMANDS:
        main.add_command(_command)
