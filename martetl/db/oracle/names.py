"""Identifiers: as martetl gives them, as the catalogue stores them, and as SQL spells them."""

import re
from collections.abc import Iterable

from martetl.db.types import Relation
from martetl.errors import ConfigError

NAME_LIMIT = 128

_RESERVED_WORDS = """
access add all alter and any as asc audit between by char check cluster column column_value comment compress connect
create current date decimal default delete desc distinct drop else exclusive exists file float for from grant group
having identified immediate in increment index initial insert integer intersect into is level like lock long maxextents
minus mlslabel mode modify nested_table_id noaudit nocompress not nowait null number of offline on online option or
order pctfree prior public raw rename resource revoke row rowid rownum rows select session set share size smallint
start successful synonym sysdate table then to trigger uid union unique update user validate values varchar varchar2
view whenever where with
"""
RESERVED = frozenset(_RESERVED_WORDS.split())

_PLAIN = re.compile(r"[a-z][a-z0-9_$#]*|[A-Z][A-Z0-9_$#]*")
_PART = r'[^\W\d_][\w$#]*|"[^"\0]+"'
_DOTTED = re.compile(rf"(?:{_PART})(?:\.(?:{_PART}))*")


def stored(name: str) -> str:
    """The catalogue's form of a name. Oracle folds to upper case where PostgreSQL folds to lower, so the two swap."""
    return name.swapcase() if _PLAIN.fullmatch(name) else name


def given(name: str) -> str:
    """martetl's form of a name from the catalogue."""
    return stored(name)


def quote(name: str) -> str:
    if name.islower() and _PLAIN.fullmatch(name) and name not in RESERVED and len(name) <= NAME_LIMIT:
        return name
    if not name or '"' in name or "\0" in name or len(name.encode()) > NAME_LIMIT:
        rule = f"a name has 1 to {NAME_LIMIT} bytes and no double quote"
        raise ConfigError(f"Oracle cannot hold the name {name!r}: {rule}. Give it another with `rename`")
    return f'"{stored(name)}"'


def dotted(text: str) -> tuple[str, ...] | None:
    """The parts of a name that a user wrote, such as `safety."Cases"`, or None when it is not one."""
    if not _DOTTED.fullmatch(text.strip()):
        return None
    return tuple(given(part[1:-1] if part[0] == '"' else part.upper()) for part in re.findall(_PART, text))


def text(value: str) -> str:
    """A string literal."""
    return "'" + value.replace("'", "''") + "'"


def listed(owner: str, name: str, relations: Iterable[Relation]) -> str:
    """A condition on the catalogue's columns `owner` and `name`: they hold one of `relations`."""
    by_schema: dict[str, list[str]] = {}
    for relation in sorted(set(relations)):
        by_schema.setdefault(relation.schema, []).append(text(stored(relation.name)))
    lists = [
        f"({owner} = {text(stored(schema))} AND {name} IN ({', '.join(names[at : at + 1000])}))"
        for schema, names in by_schema.items()
        for at in range(0, len(names), 1000)
    ]
    return f"({' OR '.join(lists) or '1 = 0'})"
