"""The settings for files and HTTP: where they are, how to read them, and what to export."""

from typing import Annotated

from martetl.project.settings import Connection, Fallible, doc


class FileLocation(Connection, frozen=True, kw_only=True):
    """The part of `[sources.NAME]` that concerns folders and HTTP."""

    path: Annotated[str | None, doc("A folder, relative to the project, or an fsspec URL.")] = None
    headers: Annotated[dict[str, str], doc("HTTP: request headers. Their values are kept out of all output.")] = {}


class FileOptions(Fallible, frozen=True, kw_only=True):
    """The part of `[tables.NAME]` that says how to read files and HTTP responses."""

    delimiter: Annotated[str | None, doc("The field separator.")] = None
    quote: Annotated[str, doc('The quote character, or `""` for none.')] = '"'
    header: Annotated[bool, doc("Whether the file names its columns. Without a header, `columns` does.")] = True
    encoding: Annotated[str, doc("The files' encoding.")] = "utf-8"


class Export(Fallible, frozen=True, kw_only=True):
    """`[exports.NAME]`: a file written after the commit."""

    path: Annotated[str, doc("The file to write, relative to the project.")]
    table: Annotated[str | None, doc("The table to export. Default: NAME.")] = None
    query: Annotated[str | None, doc("A SELECT to export instead of a table.")] = None
