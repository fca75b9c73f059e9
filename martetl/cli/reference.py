"""Writes docs/reference.md and docs/martetl.schema.json from the code: python -m martetl.cli.reference docs"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from martetl.cli import main
from martetl.project.points import POINTS
from martetl.project.schema import Schema, config_schema

_HEAD = """\
# Reference

<!-- Generated from the code. Rewrite it with: python -m martetl.cli.reference docs -->

## Commands

`martetl [-C DIR] COMMAND`. Results go to standard output, progress and errors to standard error. An AGE is a number of
seconds, or text such as `90s`, `15min`, `26h` or `30d`.

| Exit code | Meaning |
|---|---|
| 0 | Done |
| 1 | Failed, and nothing was published; or `check`, `verify` or `status --max-age` found a fault |
| 2 | The command or the config is wrong |
| 3 | Another run holds the mart's lock |
| 4 | The mart was published, but a post-ETL step failed |
| 5 | The server was lost during the commit; `martetl status` tells the outcome once it is back |
| 128 + n | Ended by signal n. `martetl stop` counts as 15 |
"""
_CONFIG = """\
## Config

The file is `config/martetl.toml`. In any text, `${NAME}` and `${NAME:-default}` are replaced from the environment,
once, after the file is parsed. A list of one item needs no brackets.
`[params]` holds free-form parameters for Python steps.

For completion in an editor that uses Taplo, copy [martetl.schema.json](martetl.schema.json) beside the file and make
`#:schema ./martetl.schema.json` its first line.

### Hook points

| Key of `[hooks]` | Argus Mart's label | Its switch |
|---|---|---|"""
_FIRST = ("url", "path", "password")
_WORDS = {"string": "text", "integer": "whole number", "boolean": "true or false", "object": "table"}


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _commands(parent: click.Context) -> Iterator[str]:
    for name, command in getattr(parent.command, "commands", {}).items():
        context = click.Context(command, parent, name)
        usage = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
        words = [] if isinstance(command, click.Group) else usage
        yield from (f"### `{' '.join([*context.command_path.split()[1:], *words])}`", "", command.help or "", "")
        flags = (option for option in command.params if isinstance(option, click.Option))
        if records := [record for option in flags if (record := option.get_help_record(context))]:
            yield from ("| Option | Meaning |", "|---|---|", *(_row(f"`{flag}`", text) for flag, text in records), "")
        yield from _commands(context)


def _in_words(schema: Schema) -> str:
    if choices := schema.get("anyOf") or schema.get("allOf"):
        if len(choices) == 2 and choices[1].get("items") == choices[0]:
            return f"list of {_in_words(choices[0])}"
        return " or ".join(dict.fromkeys(_in_words(choice) for choice in choices if "pattern" not in choice))
    if "enum" in schema:
        return ", ".join(f"`{json.dumps(value)}`" for value in schema["enum"])
    if "$ref" in schema:
        return f"[{(name := schema['$ref'].rpartition('/')[2])}](#{name.lower()})"
    return str(_WORDS.get(schema["type"], schema["type"]))


def _sections(schema: Schema) -> Iterator[str]:
    for name, section in sorted(schema["definitions"].items(), key=lambda item: item[1]["description"][:2] != "`["):
        yield from ("", f"### {name}", "", section["description"], "", "| Setting | Type | Default | Meaning |")
        yield "|---|---|---|---|"
        for key, setting in sorted(section["properties"].items(), key=lambda item: item[0] not in _FIRST):
            default = f"`{json.dumps(setting['default'])}`" if "default" in setting else ""
            default = "required" if key in section["required"] else default
            yield _row(f"`{key}`", _in_words(setting), default, setting.get("description", ""))


def pages() -> dict[str, str]:
    """The text of each file, by its name in docs/."""
    schema = config_schema()
    points = (_row(f"`{point}`", *names) for point, names in POINTS.items())
    lines = [_HEAD, *_commands(click.Context(main, info_name="martetl")), _CONFIG, *points, *_sections(schema)]
    return {"reference.md": "\n".join([*lines, ""]), "martetl.schema.json": json.dumps(schema, indent=1) + "\n"}


if __name__ == "__main__":
    for file, text in pages().items():
        Path(sys.argv[-1] if sys.argv[1:] else "docs", file).write_text(text, "utf-8")
