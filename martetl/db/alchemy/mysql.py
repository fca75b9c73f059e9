"""MariaDB and MySQL, through PyMySQL, whose description of a result tells all about its types."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import uuid4

import pymysql
import sqlalchemy
from pymysql.constants import CLIENT, FIELD_TYPE, FLAG
from pymysql.converters import conversions
from pymysql.cursors import SSCursor

from martetl.db.alchemy.database import Database, Result
from martetl.db.alchemy.values import Conversions, in_utc
from martetl.db.types import Column, Kind, Relation
from martetl.errors import DatabaseError, LoadError, LockTimeoutError, TransientError

_NAMES = {code: name for name, code in vars(FIELD_TYPE).items() if name.isupper()}
_KINDS = dict.fromkeys((FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.LONG), Kind.INTEGER)
_KINDS |= dict.fromkeys((FIELD_TYPE.LONGLONG, FIELD_TYPE.YEAR, FIELD_TYPE.BIT), Kind.INTEGER)
_KINDS |= {FIELD_TYPE.DECIMAL: Kind.DECIMAL, FIELD_TYPE.NEWDECIMAL: Kind.DECIMAL, FIELD_TYPE.DOUBLE: Kind.FLOAT}
_KINDS |= {FIELD_TYPE.DATE: Kind.DATE, FIELD_TYPE.DATETIME: Kind.TIMESTAMP, FIELD_TYPE.TIMESTAMP: Kind.TIMESTAMPTZ}
_KINDS |= {FIELD_TYPE.TIME: Kind.INTERVAL, FIELD_TYPE.JSON: Kind.JSON, FIELD_TYPE.NULL: Kind.TEXT}
_FROM_TEXT: dict[Kind, Conversions] = {  # much quicker than the driver's own, which also lets a zero date pass
    Kind.DATE: {str: date.fromisoformat},
    Kind.TIMESTAMP: {str: datetime.fromisoformat},
    Kind.TIMESTAMPTZ: {str: in_utc},
}
_SENT_AS = {"real": "DOUBLE", "BIT": "UNSIGNED"}  # a FLOAT comes with six digits, a computed BIT as digits or as bytes
_BINARY = 63
_BYTES_PER_CHARACTER = 4
_LOCK_WAIT = 1205
_TRANSIENT = {1040, 1053, 1213, 1412, 1927, 2002, 2003, 2006, 2013, 2014, 4031}
_NO_PRIVILEGE = 1227
_CACHE_SECONDS = 0.11


def _column(field: Any) -> Column:
    code, native, unsigned = field.type_code, _NAMES[field.type_code], bool(field.flags & FLAG.UNSIGNED)
    if code == FIELD_TYPE.FLOAT:  # in a double precision column, its 1.1 would show as 1.100000023841858
        return Column(field.name, Kind.FLOAT, "real", "postgresql")
    if (code == FIELD_TYPE.LONGLONG and unsigned) or (code == FIELD_TYPE.BIT and field.length == 64):
        return Column(field.name, Kind.DECIMAL, native, "mysql", 20, 0)
    kind = _KINDS.get(code, Kind.BYTES if field.charsetnr == _BINARY else Kind.TEXT)
    if kind is Kind.DECIMAL:
        return Column(field.name, kind, native, "mysql", field.length - bool(field.scale) - (not unsigned), field.scale)
    sizes = {Kind.BYTES: field.length, Kind.TEXT: field.length // _BYTES_PER_CHARACTER}
    return Column(field.name, kind, native, "mysql", sizes.get(kind) or None)


class MySql(Database):
    advice = "Read it with `query`; NULLIF(x, 0) makes a zero date NULL."
    system_schemas = ("information_schema", "mysql", "performance_schema", "sys")

    def __init__(self, url: sqlalchemy.URL, place: str, lock_timeout: float) -> None:
        as_text = {code for code, kind in _KINDS.items() if kind in _FROM_TEXT}
        arguments = {
            "conv": {key: convert for key, convert in conversions.items() if key not in as_text},
            "charset": "utf8mb4",
            "client_flag": CLIENT.MULTI_STATEMENTS,
        }
        super().__init__(url.set(drivername="mysql+pymysql"), place, connect_args=arguments)
        self._settings = (
            f"SET time_zone = '+00:00', lock_wait_timeout = {math.ceil(lock_timeout)}, net_write_timeout = 86400,"
            " wait_timeout = 86400, sql_select_limit = 18446744073709551615"
        )
        self._snapshot_ended = False

    def connect(self) -> None:
        super().connect()
        self.all(self._settings)
        self.all("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        self.all("SET autocommit = 1")

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def literal(self, value: object) -> str:
        """The same under any sql_mode."""
        match value:
            case None:
                return "NULL"
            case int() | float() | Decimal():
                return format(value, "f") if isinstance(value, Decimal) else repr(value)
            case bytes():
                return f"x'{value.hex()}'"
            case datetime() if value.tzinfo:
                return f"'{value.astimezone(UTC).replace(tzinfo=None)}'"
            case timedelta():
                return f"SEC_TO_TIME({Decimal(value // timedelta(microseconds=1)).scaleb(-6):f})"
        text = str(value)
        return f"_utf8mb4 x'{text.encode().hex()}'" if "\\" in text else "'" + text.replace("'", "''") + "'"

    def value(self, column: Column) -> str:
        value = super().value(column)
        return f"CAST({value} AS {_SENT_AS[column.native]})" if column.native in _SENT_AS else value

    def is_among(self, column: Column, values: Sequence[Any]) -> str:
        """A collation may ignore case, accents and trailing spaces, and the mart does not."""
        value = super().value(column)
        if column.native == "real":
            return f"{value} IN ({', '.join(f'CAST({one!r} AS FLOAT)' for one in values)})"
        if column.kind is not Kind.TEXT:
            return self.among(value, values)
        exact = self.among(f"CAST(CONVERT({value} USING utf8mb4) AS BINARY)", (str(one).encode() for one in values))
        return f"{self.among(value, values)} AND {exact}"

    def conversions(self, column: Column) -> Conversions:
        if column.native == "BIT":
            return {bytes: int.from_bytes, int: None}
        return _FROM_TEXT.get(column.kind) or super().conversions(column)

    def table_columns(self, relation: Relation, sql: str) -> tuple[Column, ...]:
        """Invisible columns are there only when they are asked for."""
        names = self.names((row[0] for row in self.all(f"SHOW COLUMNS FROM {sql}")), "t")
        return self._fields(f"SELECT {names} FROM {sql} t LIMIT 0")

    def query_columns(self, sql: str) -> tuple[Column, ...]:
        return self._fields(f"SELECT * FROM {sql} t LIMIT 0")

    def _fields(self, query: str) -> tuple[Column, ...]:
        with self.driver.cursor() as cursor:
            cursor.execute(query)
            return tuple(map(_column, cursor._result.fields))

    @contextmanager
    def results(self, query: str, *, is_script: bool = False) -> Iterator[Result]:
        if self._snapshot_ended:
            raise DatabaseError(f"{self.place}: another table's `cursor` ended the snapshot")
        with self._same_snapshot() if is_script else nullcontext(), self._cursor() as cursor:
            cursor.execute(query)
            while not cursor.description:
                if not cursor.nextset():
                    raise DatabaseError("`cursor` must return rows")
            columns = tuple(map(_column, cursor._result.fields))
            for column, field in zip(columns, cursor._result.fields, strict=True):
                if column.native == "real" or (column.native == "BIT" and not field.org_name):
                    raise LoadError(
                        f"column {column.name}: the server would not send this {_NAMES[field.type_code]} exactly."
                        f" CAST it AS {_SENT_AS[column.native]}."
                    )
            yield columns, cursor
            while cursor.nextset():
                if cursor.description:
                    raise DatabaseError("`cursor` returns several sets of rows, and a table takes one")

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        """The connection is of no use until all of a result has come, so a read that is given up is killed."""
        cursor = self.driver.cursor(SSCursor)
        try:
            yield cursor
        finally:
            with suppress(*self.errors):
                if not self.driver.open and cursor._result:
                    cursor._result.unbuffered_active = False  # or closing it would read from the lost socket
                elif cursor._result and cursor._result.unbuffered_active:
                    self.cancel()
                cursor.close()

    @contextmanager
    def _same_snapshot(self) -> Iterator[None]:
        self.all("SAVEPOINT etl_cursor")
        try:
            yield
        finally:
            self.all(self._settings)
            try:
                self.all("RELEASE SAVEPOINT etl_cursor")
            except self.errors:
                self._snapshot_ended = True
                raise DatabaseError("`cursor` may not COMMIT or ROLLBACK: all tables share one snapshot") from None

    def clock(self) -> datetime:
        return in_utc(self.all("SELECT UTC_TIMESTAMP(6)")[0][0])

    def open_transactions(self) -> list[str] | None:
        """The sessions that run a statement or hold a transaction. A replica gets rows after they were stamped."""
        replicates = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('gtid_slave_pos', 'wsrep_on', 'read_only')"
        if not getattr(self.dialect, "is_mariadb", False) or {row[1] for row in self.all(replicates)} - {"", "OFF"}:
            return None
        idle = "'Sleep', 'Daemon', 'Binlog Dump'"
        running = self.all(f"SELECT id FROM information_schema.processlist WHERE command NOT IN ({idle})")
        try:
            holding = self._in_transaction()
        except sqlalchemy.exc.DBAPIError as error:
            if self.translated(error, "").code != str(_NO_PRIVILEGE):
                raise
            return None
        if holding is None or 0 in holding:  # a prepared transaction belongs to no session
            return None
        return sorted(map(str, {*holding, *(row[0] for row in running)} - {self.driver.thread_id()}))

    def _in_transaction(self) -> list[int] | None:
        """The server answers from a cache, which is fresh only if it shows this very question."""
        self.all("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        for _ in range(3):
            mark = uuid4().hex
            rows = self.all(
                f"SELECT trx_mysql_thread_id, INSTR(trx_query, '{mark}') FROM information_schema.innodb_trx"
            )
            if any(fresh for _, fresh in rows):
                return [session for session, _ in rows]
            time.sleep(_CACHE_SECONDS)
        return None

    def begin(self, tables: Sequence[str]) -> None:
        self.all("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        for sql in tables:
            self.all(f"SELECT 1 FROM {sql} t LIMIT 0")

    def translated(self, error: Exception, statement: str) -> DatabaseError:
        cause = getattr(error, "orig", None) or error
        if not isinstance(cause, pymysql.Error) or len(cause.args) != 2:
            return super().translated(error, statement)
        code, message = cause.args
        kind = LockTimeoutError if code == _LOCK_WAIT else TransientError if code in (0, *_TRANSIENT) else DatabaseError
        return kind(f"{self.place}: {message or 'the connection was lost'}", code=str(code), detail=statement)

    def cancel(self) -> None:
        with self.engine.connect() as other:
            other.exec_driver_sql(f"KILL QUERY {self.driver.thread_id()}")
