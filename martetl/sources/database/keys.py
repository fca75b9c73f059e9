"""Compares a source's keys with its table's, to find deleted rows and rows that a watermark missed."""

from collections.abc import Sequence
from dataclasses import dataclass

from martetl.db.backend import Session
from martetl.db.source import KeyDigest, SourceDatabase, SourceTable
from martetl.db.types import Column, Kind, Relation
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
        if self.db.transfer(source, self.key, session, keys, 10_000) > _WORTH_BUCKETS:
            session.analyze(keys)
        gone = f"SELECT {spell.names(self._names, 'm')} FROM ({mart}) m WHERE NOT {self._in(keys, 'm')}"
        count = session.execute(spell.insert(self.cover, self._names, f"{gone} AND NOT {self._in(self.cover, 'm')}"))
        names = spell.names(self._names, "k")
        known = " AND ".join(f"{name} IS NOT NULL" for name in spell.each(self._names, "k"))
        listed = f"SELECT {names} FROM {spell.table(keys)} k WHERE {known}"
        lacking = f"{listed} AND NOT {self._in_table('k')} AND NOT {self._in(self.cover, 'k')}"
        return count, f"{lacking} UNION {listed} GROUP BY {names} HAVING count(*) > 1"

    def _digest(self) -> KeyDigest | None:
        if self.loaded.rows < _WORTH_BUCKETS:
            return None
        spell, span = self.session.dialect, None
        if self.key[0].kind is Kind.INTEGER:
            first = spell.quote(self.key[0].name)
            ((low, high),) = self.session.query(
                f"SELECT min({first}), max({first}) FROM {spell.table(self.loaded.relation)}"
            )
            span = int(high - low) if high is not None else None
        return self.db.key_digest(self.key, spell, self.loaded.rows, span)

    def _differing(self, digest: KeyDigest, source: str, mart: str) -> list[int]:
        sums = self.landing.scratch("sums", _SUMS)
        self.db.transfer(digest.sums(source), _SUMS, self.session, sums, 10_000)
        query = digest.differing(
            f"SELECT * FROM {self.session.dialect.table(sums)}", [digest.sums(mart), digest.sums(self._new_keys())]
        )
        return [row[0] for row in self.session.query(query)]
