"""Compares a source's keys with its table's, to find deleted rows and rows that a watermark missed."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from martetl.db.backend import Session
from martetl.db.source import KeyDigest, SourceDatabase, SourceTable
from martetl.db.types import Column, Kind, Relation
from martetl.loads.work import ready_for_joins
from martetl.sources.reader import Landing, Loaded

_WORTH_BUCKETS = 20_000
_SUMS = tuple(Column(name, Kind.INTEGER) for name in ("bucket", "keys", "checksum"))
_KEY_BYTES = 40


@dataclass(frozen=True)
class KeyComparison:
    """`cover` holds the keys that this run has read. `key` and `source_key` differ only in their names."""

    db: SourceDatabase
    table: SourceTable
    where: str
    source_key: Sequence[Column]
    key: Sequence[Column]
    loaded: Loaded
    cover: Relation
    landing: Landing
    session: Session

    @property
    def _names(self) -> list[str]:
        return [column.name for column in self.key]

    def _in_table(self, alias: str) -> str:
        spell = self.session.dialect
        same = spell.equal(self._names, "t", alias)
        return f"EXISTS (SELECT 1 FROM {spell.table(self.loaded.relation)} t WHERE {same} AND {self.loaded.live})"

    def _in(self, relation: Relation, alias: str) -> str:
        spell = self.session.dialect
        return f"EXISTS (SELECT 1 FROM {spell.table(relation)} x WHERE {spell.equal(self._names, 'x', alias)})"

    def _new_keys(self) -> str:
        spell = self.session.dialect
        return (
            f"SELECT {spell.names(self._names, 'v')} FROM {spell.table(self.cover)} v WHERE NOT {self._in_table('v')}"
        )

    def counts_agree(self, before: int, now: int) -> bool:
        """For a source all of whose new rows were read: whether the counts leave no room for a deleted one."""
        new = int(self.session.value(f"SELECT count(*) FROM ({self._new_keys()}) n"))
        return before + new == now and self.session.count(self.loaded.relation, self.loaded.live) == before

    def compare(self) -> tuple[int, str | None]:
        """Add the keys that left the source to the cover, and count them.

        Also returns a query for the keys to read again: those the table lacks, and those the source has twice.
        """
        session, spell = self.session, self.session.dialect
        source = self.db.select(self.table, self.source_key, self.where)
        table = spell.table(self.loaded.relation)
        mart = f"SELECT {spell.names(self._names, 't')} FROM {table} t WHERE {self.loaded.live}"
        expected = self.loaded.rows
        if digest := self._digest():
            renamed = ", ".join(
                f"{spell.quote(a.name)} AS {spell.quote(b.name)}"
                for a, b in zip(self.source_key, self.key, strict=True)
            )
            source = f"SELECT {renamed} FROM ({source}) r"
            if not (buckets := self._differing(digest, source, mart)):
                return 0, None
            if len(buckets) < digest.buckets / 2:
                indexed = any(index.columns[0] == self.source_key[0].name for index in self.table.indexes)
                source, mart = (
                    digest.within(source, buckets, indexed=indexed),
                    digest.within(mart, buckets, indexed=not session.is_cluster),
                )
                expected = expected * len(buckets) // digest.buckets
        keys = self.landing.scratch("keys", self.key, size=expected * _KEY_BYTES)
        ready_for_joins(session, keys, self._names, self.db.transfer(source, self.key, session, keys, 10_000))
        gone = f"SELECT {spell.names(self._names, 'm')} FROM ({mart}) m WHERE NOT {self._in(keys, 'm')}"
        count = session.execute(spell.insert(self.cover, self._names, f"{gone} AND NOT {self._in(self.cover, 'm')}"))
        names = spell.names(self._names, "k")
        known = " AND ".join(f"{name} IS NOT NULL" for name in spell.each(self._names, "k"))
        listed = f"SELECT {names} FROM {spell.table(keys)} k WHERE {known}"
        lacking = f"{listed} AND NOT {self._in_table('k')} AND NOT {self._in(self.cover, 'k')}"
        return count, f"{lacking} UNION {listed} GROUP BY {names} HAVING count(*) > 1"

    def _digest(self) -> KeyDigest | None:
        """The span of an integer key is judged from a stretch of it, since a few outliers would say nothing."""
        rows, spell, span = self.loaded.rows, self.session.dialect, None
        if rows < _WORTH_BUCKETS:
            return None
        if self.key[0].kind is Kind.INTEGER:
            first, stretch = spell.quote(self.key[0].name), max(_WORTH_BUCKETS // 4, 1)
            in_order = f"SELECT {first} FROM {spell.table(self.loaded.relation)} ORDER BY 1"
            low, high = (self.session.value(spell.limit(f"{in_order} OFFSET {stretch * n} ROWS", 1)) for n in (1, 2))
            span = None if high is None else int(high - low) * rows // stretch
        return self.db.key_digest(self.key, spell, rows, span or None)

    def _differing(self, digest: KeyDigest, source: str, mart: str) -> list[int]:
        """Each database sums its own keys, both at once."""
        sums, spell = self.landing.scratch("sums", _SUMS, size=digest.buckets * 200), self.session.dialect
        with ThreadPoolExecutor(1) as thread, self.landing.session() as other:
            sent = thread.submit(self.db.transfer, digest.sums(source, 1), _SUMS, other, sums, 10_000)
            for keys in (mart, self._new_keys()):
                self.session.execute(spell.insert(sums, (column.name for column in _SUMS), digest.sums(keys, -1)))
            sent.result()
        unequal = "GROUP BY bucket HAVING sum(keys) <> 0 OR sum(checksum) <> 0"
        return [
            row[0]
            for row in self.session.query(f"SELECT bucket FROM {spell.table(sums)} WHERE bucket IS NOT NULL {unequal}")
        ]
