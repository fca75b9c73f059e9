"""Reads a PostgreSQL database, with nothing but SELECT, from one snapshot that any number of connections share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from martetl.db.backend import Row, Session
from martetl.db.dialect import Spelling
from martetl.db.postgresql.catalogue import INDEXES, USER_SCHEMA
from martetl.db.postgresql.dialect import DIALECT
from martetl.db.postgresql.digest import PostgresDigest
from martetl.db.postgresql.link import Link, settings_sql
from martetl.db.postgresql.session import PostgresSession
from martetl.db.postgresql.values import portable_columns
from martetl.db.source import KeyDigest, Listed, Origin, SourceDatabase, SourceTable
from martetl.db.types import Column, Index, Relation
from martetl.errors import CancelledError, DatabaseError, LockTimeoutError, TransientError, did_you_mean
from martetl.project import sqltext
from martetl.project.model import Source

_PART_BYTES = 64 * 1024 * 1024
_REFCURSOR = 1790
_DESCRIBE = f"""SELECT w.i, format('%s.%I', c.relnamespace::regnamespace, c.relname),
  (SELECT json_agg(json_build_array(attname, atttypid::int8, atttypmod, attnum, (
     SELECT string_agg(enumlabel, ',' ORDER BY pg_enum.oid) FROM pg_enum, pg_type y
     WHERE y.oid = atttypid AND atttypid >= 16384 AND enumtypid IN (y.oid, y.typelem, y.typbasetype)))
   ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
  {INDEXES}, f.size, f.members, f.stored, c.relkind = 'r' AND c.relhassubclass
FROM unnest(@names) WITH ORDINALITY w (name, i),
LATERAL (SELECT * FROM pg_class WHERE oid = to_regclass(w.name) OFFSET 0) c,
LATERAL (
  WITH RECURSIVE family (oid) AS (
    SELECT c.oid UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = family.oid)
  SELECT max(pg_relation_size(m.oid)) AS size, string_agg(m.oid::text, ',' ORDER BY m.oid) AS members,
         bool_and(m.relkind IN ('r', 'p', 'm') AND coalesce(m.relam, 0) IN (0, 2)) AS stored
  FROM pg_class m WHERE m.oid = ANY (ARRAY(SELECT oid FROM family))) f"""


class PostgresSource(SourceDatabase):
    """One connection holds the locks and exports the snapshot; the others read."""

    spelling = DIALECT
    match_limit = 50_000

    def __init__(self, source: Source, name: str, *, lock_timeout: float, mart_path: str | None = None) -> None:
        """`mart_path` is the mart's search path, when the source is the mart's own database."""
        self._source, self._name, self._is_mart = source, f"sources.{name}", mart_path is not None
        settings: Mapping[str, str] = {
            "lock_timeout": str(round(lock_timeout * 1000)),
            "row_security": "on" if source.row_security else "off",  # off makes hidden rows an error
            "work_mem": "64MB",
            "random_page_cost": "1.1",
            **({"search_path": mart_path} if mart_path else {}),
        }
        self._settings = settings_sql(settings, local=True)
        self.hides_rows = source.row_security
        self._links: list[Link] = []
        self._idle: list[Link] = []
        self._cancelled = False
        self._snapshot = ""
        self._version = (0, 0)
        self._holder = self._connect()
        self._holder.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; {self._settings}")

    def _connect(self) -> Link:
        if self._cancelled:
            raise CancelledError
        self._links.append(link := Link(self._source, self._name))
        return link

    def _joining(self, mode: str) -> str:
        begin = f"BEGIN ISOLATION LEVEL REPEATABLE READ {mode}"
        return f"{begin}; SET TRANSACTION SNAPSHOT '{self._snapshot}'; {self._settings}"

    @contextmanager
    def _reader(self) -> Iterator[Link]:
        if not self._snapshot:
            with self._recoverable():
                yield self._holder
            return
        try:
            link = self._idle.pop()
        except IndexError:
            link = self._connect()
            link.execute(self._joining("READ ONLY"))
        try:
            yield link
        except LockTimeoutError as error:  # behind a TRUNCATE that waits for the holder: let go and start again
            link.close()
            raise TransientError(error.message, code=error.code, detail=error.detail) from error
        except BaseException:
            link.close()
            raise
        self._idle.append(link)

    @contextmanager
    def _recoverable(self) -> Iterator[None]:
        self._holder.execute("SAVEPOINT s")
        try:
            yield
        except DatabaseError as error:
            if not isinstance(error, TransientError):
                self._holder.execute("ROLLBACK TO s; RELEASE s")
            if "row-level security" in error.message:
                error.message += (
                    f". Hidden rows would look deleted; to accept that, set {self._name}.row_security = true"
                )
            raise
        self._holder.execute("RELEASE s")

    def relations(self) -> list[Listed]:
        rows = self._holder.rows(f"""SELECT n.nspname, c.relname, c.relkind IN ('v', 'm'),
          format('%I.%I', nspname, relname)
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND {USER_SCHEMA} ORDER BY 1, 2""")
        return [Listed(Relation(schema, name), is_view, origin) for schema, name, is_view, origin in rows]

    def describe(self, origins: Sequence[Origin]) -> list[SourceTable | Exception]:
        named = [origin.text for origin in origins if origin.form == "table"]
        tables = self._tables(named)
        described: list[SourceTable | Exception] = []
        for form, text in origins:
            try:
                described.append(tables[text] if form == "table" else self._query(text))
            except DatabaseError as error:
                described.append(error)
        return described

    def _tables(self, names: list[str]) -> dict[str, SourceTable | Exception]:
        """Each name is tried as SQL would read it, and then letter for letter."""
        if not names:
            return {}
        spellings = []
        for name in names:
            exact = name.split(".", 1)
            spellings += [
                ".".join(map(DIALECT.quote, parts))
                for parts in (sqltext.dotted_name(name, DIALECT.name) or exact, exact)
            ]
        resolved = self._holder.rows(
            f"SELECT coalesce(to_regclass(a), to_regclass(b))::text"
            f" FROM unnest({DIALECT.array(spellings[::2], 'text')},"
            f" {DIALECT.array(spellings[1::2], 'text')}) s (a, b)"
        )
        refused = self._lock({name: sql for name, (sql,) in zip(names, resolved, strict=True) if sql})
        statement = _DESCRIBE.replace("@names", DIALECT.array((sql or '"-"' for (sql,) in resolved), "text"))
        rows = {names[row[0] - 1]: row for row in self._holder.rows(statement)}
        cluster, distributed = self._cluster
        found: dict[str, SourceTable | Exception] = {}
        for name in names:
            if name not in rows:
                nearest = did_you_mean(
                    name, (one.origin if "." in name else one.relation.name for one in self.relations())
                )
                found[name] = DatabaseError(f"{self._name} has no table or view {name}.{nearest}", code="42P01")
                continue
            _, sql, fields, indexes, size, members, stored, inherited = rows[name]
            keys = [tuple(index[1]) for index in indexes or () if index[2] and index[4] and not inherited]
            found[name] = refused.get(name) or SourceTable(
                sql,
                portable_columns((field[:3] for field in fields or ()), self._holder.rows),
                keys[0] if keys else (),
                tuple(Index(index[0], tuple(index[1]), *index[2:4]) for index in indexes or ()),
                size or 0,
                f"{cluster} {members} {fields} {'' if stored else self._beneath([sql])}",
                stored and bool(cluster) and members.partition(",")[0] not in distributed,
            )
        return found

    def _lock(self, tables: Mapping[str, str]) -> dict[str, Exception]:
        """A TRUNCATE and reload would read as no rows. Unlike LOCK TABLE, a SELECT can lock any relation."""
        try:
            with self._recoverable():
                self._holder.execute(";".join(f"SELECT FROM {sql} t LIMIT 0" for sql in tables.values()))
        except (TransientError, LockTimeoutError):
            raise
        except DatabaseError as error:
            if len(tables) == 1:
                return dict.fromkeys(tables, error)
            return {name: error for one in tables.items() for name, error in self._lock(dict([one])).items()}
        return {}

    @cached_property
    def _cluster(self) -> tuple[str, set[str]]:
        """What tells this cluster from a restored copy, if the login may see it, and the tables that Citus spreads."""
        ((allowed, citus),) = self._holder.rows(
            "SELECT has_function_privilege('pg_control_system()', 'EXECUTE')"
            " AND has_function_privilege('pg_control_checkpoint()', 'EXECUTE'),"
            " to_regclass('pg_dist_partition') IS NOT NULL"
        )
        identity = "SELECT concat_ws('.', system_identifier, timeline_id, d.oid) FROM pg_control_system(),"
        identity += " pg_control_checkpoint(), pg_database d WHERE datname = current_database()"
        spread = self._holder.rows("SELECT logicalrelid::oid::text FROM pg_dist_partition") if citus else []
        return self._holder.rows(identity)[0][0] if allowed else "", {oid for (oid,) in spread}

    def _query(self, query: str) -> SourceTable:
        sql = f"(\n{sqltext.without_terminator(query, DIALECT.name)}\n)"
        if refused := self._lock({query: sql}):
            raise refused[query]
        named = [".".join(map(DIALECT.quote, name[-2:])) for name in sqltext.relations(query, DIALECT.name)]
        fields = self._holder.fields(f"SELECT * FROM {sql} t")
        return SourceTable(
            sql,
            portable_columns(fields, self._holder.rows),
            identity=f"{self._cluster[0]} {fields} {self._beneath(named)}",
        )

    def _beneath(self, names: Sequence[str]) -> str:
        """A hash of these relations and the definitions of all views down to their tables."""
        ((hashed,),) = self._holder.rows(f"""WITH RECURSIVE below (oid) AS (
          SELECT to_regclass(name)::oid FROM unnest({DIALECT.array(names, "text")}) name
          UNION SELECT refobjid FROM below JOIN pg_rewrite r ON r.ev_class = below.oid
          JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid AND refclassid = 'pg_class'::regclass
        ) SELECT md5(string_agg(concat(oid, pg_get_viewdef(oid)), ',' ORDER BY oid)) FROM below""")
        return str(hashed)

    def clock(self) -> datetime:
        moment: datetime = self._holder.rows("SELECT clock_timestamp()")[0][0]
        return moment.astimezone(UTC)

    def open_transactions(self) -> list[str] | None:
        """Rows reach a standby or a subscriber later than they were stamped, so nothing can be known there."""
        ((unseen, open_),) = self._holder.rows("""SELECT pg_stat_clear_snapshot();
        SELECT pg_is_in_recovery() OR EXISTS (SELECT FROM pg_prepared_xacts WHERE database = current_database())
          OR EXISTS (SELECT FROM pg_stat_subscription),
          ARRAY(SELECT l.virtualxid FROM pg_locks l JOIN pg_stat_activity a USING (pid)
                WHERE l.locktype = 'virtualxid' AND l.granted AND l.pid <> pg_backend_pid()
                  AND a.datname = current_database() AND a.usesysid IS NOT NULL)""")
        return None if unseen else list(open_)

    def begin(self) -> None:
        ((self._snapshot, oldest, newest),) = self._holder.rows(
            "SELECT pg_export_snapshot(), pg_snapshot_xmin(s)::text, pg_snapshot_xmax(s)::text"
            " FROM pg_current_snapshot() s"
        )
        self._version = int(oldest), int(newest)

    def version(self) -> Any:
        return self._version[0]

    def changed_since(self, version: Any) -> str | None:
        if not isinstance(version, int) or not 0 <= self._version[1] - version < 2**30:
            return None
        return f"age(t.xmin) <= (SELECT age('{max(version % 2**32, 3)}'::xid))"

    def stream(self, query: str, batch_size: int = 5000) -> tuple[tuple[Column, ...], Iterator[Row]]:
        return self._streamed("", query)

    def open_cursor(self, script: str, batch_size: int) -> tuple[tuple[Column, ...], Iterator[Row]]:
        return self._streamed(script, "")

    def _streamed(self, script: str, query: str) -> tuple[tuple[Column, ...], Iterator[Row]]:
        def columns_then_rows() -> Iterator[Any]:
            with self._reader() as link:
                columns, rows = link.stream(query or f"FETCH ALL FROM {DIALECT.quote(self._cursor_name(link, script))}")
                yield columns
                yield from rows

        items = columns_then_rows()
        return next(items), items

    def _cursor_name(self, link: Link, script: str) -> str:
        with link.errors(script):
            cursor = link.connection.execute(script.encode())
            while cursor.nextset():
                pass
            places = [at for at, column in enumerate(cursor.description or ()) if column.type_code == _REFCURSOR]
            if not places or not (row := cursor.fetchone()):
                raise DatabaseError(
                    "the last statement of `cursor` must return a refcursor. For a SELECT, use `query`."
                )
        return str(row[places[0]])

    def _value(self, column: Column) -> str:
        return f"CAST(t.{DIALECT.quote(column.name)} AS {column.native})"

    def select(self, table: SourceTable, columns: Sequence[Column], where: str) -> str:
        values = ", ".join(f"{self._value(column)} AS {DIALECT.quote(column.name)}" for column in columns)
        return f"SELECT {values} FROM {table.sql} t WHERE {where}"

    def transfer(
        self, query: str, columns: Sequence[Column], session: Session, relation: Relation, batch_size: int
    ) -> int:
        if not isinstance(session, PostgresSession):
            return super().transfer(query, columns, session, relation, batch_size)
        into = f"{DIALECT.table(relation)} ({DIALECT.names(column.name for column in columns)})"
        if self._is_mart:
            try:
                session.execute(self._joining(""))
                rows = session.execute(f"INSERT INTO {into} {query}")
                session.commit()
            finally:
                session.rollback()
            return rows
        with self._reader() as link, closing(link.copy_out(f"COPY ({query}) TO STDOUT (FORMAT binary)")) as pieces:
            return session.copy_in(f"COPY {into} FROM STDIN (FORMAT binary)", pieces)

    def matching(self, columns: Sequence[Column], values: Sequence[Row]) -> str:
        if any(column.native.endswith("[]") for column in columns):
            return super().matching(columns, values)
        arrays = [DIALECT.array(part, c.native) for c, part in zip(columns, zip(*values, strict=True), strict=True)]
        if len(columns) == 1:
            return f"{self._value(columns[0])} = ANY ({arrays[0]})"
        return f"({', '.join(map(self._value, columns))}) IN (SELECT * FROM unnest({', '.join(arrays)}))"

    def parts(self, table: SourceTable, most: int) -> list[str]:
        """Ranges of pages, which need no index and no knowledge of how the keys are spread."""
        count = min(most, table.size // _PART_BYTES) if table.versioned else 0
        edges = [f"'({table.size // 8192 * part // count},0)'::tid" for part in range(1, count)]
        starts, ends = ["1 = 1", *(f"t.ctid >= {e}" for e in edges)], [*(f"t.ctid < {e}" for e in edges), "1 = 1"]
        return [f"{start} AND {end}" for start, end in zip(starts, ends, strict=True)]

    def key_digest(self, key: Sequence[Column], mart: Spelling, rows: int, span: int | None) -> KeyDigest | None:
        return PostgresDigest(key, rows, span) if mart.name == DIALECT.name else None

    def cancel(self) -> None:
        self._cancelled = True
        for link in list(self._links):
            link.interrupted = True
            link.cancel()

    def close(self) -> None:
        for link in self._links:
            link.close()
