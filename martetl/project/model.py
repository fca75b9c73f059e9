"""The typed, frozen form of config/martetl.toml."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from martetl.project.file_settings import FileLocation, FileOptions
from martetl.project.settings import Connection, Duration, Fallible, Names, Section, doc


class Mart(Connection, frozen=True, kw_only=True):
    """`[mart]`: the database that is loaded. Its `url` may be `embedded`, a private PostgreSQL for this project."""

    schema: Annotated[str | None, doc("Holds the published tables. Default: `mart`; on Oracle, the login's.")] = None
    stage_schema: Annotated[str | None, doc("Holds the stage tables. Default: `stage`; on Oracle, the login's.")] = None
    stage_url: Annotated[str | None, doc("Oracle: the login that owns a separate stage schema.")] = None
    workers: Annotated[int, doc("How many tables, or parts of one, are staged at once.", least=1)] = 4
    lock_timeout: Annotated[Duration, doc("How long to wait for another session's lock.")] = "30s"
    step_timeout: Annotated[Duration | None, doc("Cancel any step that takes longer.")] = None
    retries: Annotated[int, doc("How often a lost connection or a deadlock is retried.", least=0)] = 2
    empty_strings: Annotated[Literal["fail", "null"], doc("Oracle: `null` stores an empty string as NULL.")] = "fail"
    settings: Annotated[dict[str, str], doc("Session settings of the mart's connections, such as `work_mem`.")] = {}


class Source(FileLocation, frozen=True, kw_only=True):
    """`[sources.NAME]`: a database, a folder or an HTTP service. The `url` `mart` is the mart's own database."""

    row_security: Annotated[bool, doc("Accept that row security policies hide rows from this login.")] = False


class Hook(Fallible, frozen=True, kw_only=True):
    """An entry of `[hooks]`. A plain string stands for `{ procedure = "..." }`."""

    procedure: Annotated[str, doc("A procedure or function that takes no arguments.")] = ""
    task: Annotated[str, doc("The name of a `[tasks.NAME]` to run here instead of a procedure.")] = ""
    on_missing: Annotated[Literal["fail", "ignore"], doc("`ignore` skips a procedure that does not exist.")] = "fail"

    @property
    def name(self) -> str:
        return self.procedure or self.task


class Script(Fallible, frozen=True, kw_only=True):
    """`[scripts.NAME]`: optional settings for the script NAME.sql."""

    autocommit: Annotated[bool, doc("Post-ETL only: run outside any transaction, after the second commit.")] = False
    after: Annotated[Names, doc("Steps that must run first.")] = ()
    enabled: Annotated[bool, doc("`false` leaves the script out.")] = True


class Check(Section, frozen=True, kw_only=True):
    """An entry of a table's `checks`. A plain string stands for `{ condition = "..." }`."""

    condition: Annotated[str, doc("Must not be false for any row.")] = ""
    query: Annotated[str, doc("A SELECT that must return no rows.")] = ""
    warn: Annotated[bool, doc("Log the offending rows and publish all the same.")] = False


class Follows(Section, frozen=True, kw_only=True):
    """A table's `follows`: its rows change only when their parent row does."""

    table: Annotated[str, doc("The parent, a table of the same source.")]
    on: Annotated[Names, doc("The columns that the two tables share.")]


Count = Annotated[int, Meta(ge=0)]
Action = Literal["merge", "insert", "update", "delete"]


class Table(FileOptions, frozen=True, kw_only=True):
    """`[tables.NAME]`: a transfer from a source, or settings for the SELECT in NAME.sql."""

    source: Annotated[str | None, doc("The `[sources.NAME]` to read.")] = None
    from_: Annotated[Names, doc("A table or view, file patterns, or an HTTP path.")] = field(default=(), name="from")
    query: Annotated[str | None, doc("A SELECT on the source, instead of `from`.")] = None
    cursor: Annotated[str | None, doc("A script or procedure call on the source that returns a cursor.")] = None
    fed_by: Annotated[str | None, doc("Take the rows that this other table read, instead of reading again.")] = None
    into: Annotated[str | None, doc("Load into this table, beside other transfers; `etl_source` names each.")] = None
    include: Annotated[Names, doc("Under a wildcard, read only names that match one of these patterns.")] = ()
    exclude: Annotated[Names, doc('Under a wildcard, patterns to leave out, "all views" or "all tables".')] = ()
    where: Annotated[str | None, doc("A condition on the source's rows.")] = None
    batch_size: Annotated[int, doc("Rows per fetch, where rows pass through Python.", least=1)] = 5000
    max_rows: Annotated[Count | None, doc("Read at most this many rows. Such a read never deletes.")] = None
    python: Annotated[str | None, doc("`module:Class`, a subclass of `martetl.Transfer`.")] = None
    params: Annotated[dict[str, Any], doc("Start-up parameters for `python`.")] = {}

    columns: Annotated[dict[str, str], doc("Types by the source's column names. A file's other columns are text.")] = {}
    select: Annotated[Names, doc("Keep only these source columns.")] = ()
    drop: Annotated[Names, doc("Leave out these source columns.")] = ()
    rename: Annotated[dict[str, str], doc("New names by source name.")] = {}
    compute: Annotated[dict[str, str], doc("More columns, as the mart's SQL over the source's columns.")] = {}

    key: Annotated[Names | None, doc("Default: the table's own key, else the source's. `[]` for none.")] = None
    latest_by: Annotated[Names, doc("Of rows with the same key, keep the one that is highest in these columns.")] = ()
    action: Annotated[Action | dict[Action, str], doc("What to do with each row, or a condition per action.")] = "merge"
    statement: Annotated[str | None, doc("Your own SQL that loads the table from `stg_NAME`.")] = None
    watermark: Annotated[str | None, doc("A column or expression that grows whenever a row changes.")] = None
    lookback: Annotated[Duration | None, doc("Read this far behind the mark: a duration, or a number.")] = None
    watermark_start: Annotated[str | int | None, doc("Never read rows whose watermark is below this.")] = None
    watermark_query: Annotated[str | None, doc("A SELECT on the mart that supplies the mark.")] = None
    follows: Annotated[Follows | None, doc("Read again the rows of each changed or deleted parent.")] = None
    deletes: Annotated[Literal["apply", "flag", "ignore"], doc("For rows that left the source.")] = "apply"
    max_delete_percent: Annotated[Count | None, doc("Stop above this. Default: 50, from 1,000 rows.")] = None
    refresh_by: Annotated[dict[str, Names], doc("For a SELECT: a column, and the `table.column` inputs of it.")] = {}

    history: Annotated[bool, doc("Keep every published version in `NAME_history`.")] = False
    checks: Annotated[tuple[Check, ...], doc("Conditions and queries that are tested before the commit.")] = ()
    max_rejects: Annotated[int, doc("Put up to this many bad rows in `etl_reject` and load the rest.", least=0)] = 0
    new_columns: Annotated[Literal["add", "ignore", "fail", "recreate"], doc("For columns the table lacks.")] = "add"
    indexes: Annotated[tuple[Names, ...], doc("Indexes to keep, each a column or a list of columns.")] = ()
    copy_indexes: Annotated[bool, doc("Also keep the source table's plain indexes.")] = False
    count_updates: Annotated[bool, doc("Count the updates of each column, for `martetl stats`.")] = False
    distribute_by: Annotated[str | None, doc("Citus: the distribution column.")] = None
    reference: Annotated[bool, doc("Citus: keep a copy of the table on every worker.")] = False
    before_sql: Annotated[str | None, doc("SQL to run on the mart just before the table is loaded.")] = None
    after_sql: Annotated[str | None, doc("SQL to run on the mart just after it.")] = None
    after: Annotated[Names, doc("Steps that must run first.")] = ()
    publish: Annotated[bool, doc("`false` only fills `stg_NAME`.")] = True
    enabled: Annotated[bool, doc("`false` leaves the table as it is.")] = True
