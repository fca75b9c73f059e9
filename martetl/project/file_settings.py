"""The settings for files and HTTP: where they are, how to read them, and what to export."""

import io
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta

from martetl.project.settings import Connection, Duration, Fallible, Names, Section, doc

Format = Literal["csv", "xlsx", "json", "jsonl", "xml", "parquet"]
_Count = Annotated[int, Meta(ge=0)]
_Positive = Annotated[int, Meta(ge=1)]
_EXPORTED = dict(csv="csv", tsv="csv", txt="csv", xlsx="xlsx", jsonl="jsonl", ndjson="jsonl", parquet="parquet")


class FileLocation(Connection, frozen=True, kw_only=True):
    """The part of `[sources.NAME]` that concerns folders and HTTP."""

    path: Annotated[str | None, doc("A folder, relative to the project, or an fsspec URL.")] = None
    storage_options: Annotated[dict[str, Any], doc("Options and credentials for the fsspec file system.")] = {}
    archive: Annotated[str | None, doc("After the commit, move loaded files here, relative to `path`.")] = None
    delete: Annotated[bool, doc("After the commit, delete loaded files.")] = False
    quarantine: Annotated[str | None, doc("Move a file that fails the load here, relative to `path`.")] = None
    headers: Annotated[dict[str, str], doc("HTTP: request headers. Their values are kept out of all output.")] = {}
    request_timeout: Annotated[Duration, doc("HTTP: how long the service may stay silent.")] = "30s"
    retries: Annotated[int, doc("HTTP: how often a timeout, a 429 or a 5xx answer is retried.", least=0)] = 3

    def __post_init__(self) -> None:
        if self.archive and self.delete:
            raise ValueError("set `archive` or `delete`, not both")


class Paging(Section, frozen=True, kw_only=True):
    """A table's `paging`: how to ask an HTTP service for the next page. A `Link` header needs no setting."""

    next: Annotated[str | None, doc("The field that holds the next page's URL or, with `param`, its token.")] = None
    param: Annotated[str | None, doc("The query parameter that takes the token, page number or offset.")] = None
    counts: Annotated[Literal["pages", "rows"], doc("What `param` counts when there is no `next`.")] = "pages"
    start: Annotated[_Count | None, doc("The first number. Default: 1 for pages, 0 for rows.")] = None

    def __post_init__(self) -> None:
        if not (self.next or self.param):
            raise ValueError("`paging` needs `next`, `param` or both")


class FileOptions(Fallible, frozen=True, kw_only=True):
    """The part of `[tables.NAME]` that says how to read files and HTTP responses."""

    format: Annotated[Format | None, doc("Default: by the file's extension, else `csv`; over HTTP, `json`.")] = None
    delimiter: Annotated[str | None, doc("The field separator. Default: comma, semicolon, tab or bar.")] = None
    quote: Annotated[str, doc('The quote character, or `""` for none.')] = '"'
    header: Annotated[bool, doc("Whether the file names its columns. Without a header, `columns` does.")] = True
    skip_rows: Annotated[_Count | None, doc("Lines above the header. Default: a title is left out.")] = None
    encoding: Annotated[str, doc("The files' encoding.")] = "utf-8"
    trim: Annotated[
        bool | None, doc("Drop spaces around unquoted text. Default: if a space follows each separator of the header.")
    ] = None
    null: Annotated[Names, doc("Texts that stand for NULL, such as `n/a`.")] = ()
    decimal: Annotated[Literal[".", ","] | None, doc("The decimal mark. Default: as each column shows.")] = None
    date_format: Annotated[str | None, doc("Such as `%d/%m/%Y`. Default: as each column shows.")] = None
    time_zone: Annotated[str | None, doc("The zone of `timestamptz` values that name none.")] = None
    sheet: Annotated[str | None, doc("xlsx: the sheet to read, if several hold data.")] = None
    records: Annotated[str | None, doc("JSON: the path of the list, as `data.items`. XML: a row's element.")] = None
    paging: Annotated[Paging | None, doc("HTTP: how to ask for the next page.")] = None
    max_files: Annotated[_Positive | None, doc("Load at most this many new files in a run.")] = None
    on_totals: Annotated[
        Literal["fail", "ignore", "load"], doc("For a last row that holds `Total` and only figures besides.")
    ] = "fail"
    on_no_file: Annotated[
        Literal["fail", "ignore"] | None, doc("When no file matches. Default: fail until one has been loaded.")
    ] = None
    on_no_rows: Annotated[
        Literal["load", "ignore", "fail"], doc("For a file or answer with no rows. `ignore` keeps its earlier rows.")
    ] = "load"

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in ("\r", "\n", self.quote)):
            raise ValueError('`delimiter` must be one character, other than the quote; a tab is "\\t"')
        if len(self.quote) > 1 or self.quote in ("\r", "\n", " "):
            raise ValueError('`quote` must be one character, or "" for none')
        if self.date_format is not None and "%" not in self.date_format:
            raise ValueError('`date_format` takes the codes of strptime, such as "%d/%m/%Y"')
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise ValueError(f"`encoding` {self.encoding!r} is unknown; try utf-8, cp1252 or latin-1") from None
        if self.time_zone is not None:
            from zoneinfo import ZoneInfo

            try:
                ZoneInfo(self.time_zone)
            except (KeyError, ValueError, OSError):
                raise ValueError(f"`time_zone` {self.time_zone!r} is not a zone such as Europe/Oslo") from None


class Export(Fallible, frozen=True, kw_only=True):
    """`[exports.NAME]`: a file written after the commit."""

    path: Annotated[str, doc("The file, relative to the project. It may hold `{date}`, `{time}` or `{date:%Y%m}`.")]
    table: Annotated[str | None, doc("The table to export. Default: NAME.")] = None
    query: Annotated[str | None, doc("A SELECT to export instead of a table.")] = None
    format: Annotated[Literal["csv", "xlsx", "jsonl", "parquet"] | None, doc("Default: by the extension.")] = None
    delimiter: Annotated[Literal[",", ";", "\t", "|"] | None, doc("CSV: default a comma; in `.tsv`, a tab.")] = None

    def __post_init__(self) -> None:
        if "://" in self.path:
            raise ValueError("`path` must be a local file; upload it from a post-ETL task")
        try:
            self.path_at(datetime.min)
        except (LookupError, ValueError, AttributeError, TypeError):
            raise ValueError(
                "between braces, `path` may hold only {date}, {time} or {date:%Y%m} and the like"
            ) from None
        if self.chosen_format not in _EXPORTED.values():
            raise ValueError(f"`path` must end in one of .{', .'.join(_EXPORTED)}, or `format` must be set")

    @property
    def chosen_format(self) -> str:
        return self.format or _EXPORTED.get(self.path.rpartition(".")[2].lower(), "")

    def path_at(self, now: datetime) -> str:
        return self.path.format(date=now.date(), time=f"{now:%H%M%S}")
