"""Spells many rows for COPY at once. A JSON array of plain values, less its brackets, is a line of CSV."""

import math
import re
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal
from operator import itemgetter

import msgspec

from martetl.db.backend import Row
from martetl.db.types import Column, Kind

OPTIONS = "(FORMAT csv, NULL 'null', ESCAPE E'\\\\')"

_ANYWHERE = frozenset({str, int, type(None)})
_OWN_TYPES: dict[Kind, type] = {Kind.DECIMAL: Decimal, Kind.FLOAT: float, Kind.BOOLEAN: bool, Kind.DATE: date}
_OWN_TYPES |= {Kind.TIME: time, Kind.TIMESTAMP: datetime, Kind.TIMESTAMPTZ: datetime}
_ESCAPE = re.compile(rb"\\(?:u00..|.)")
_UNESCAPED = {msgspec.json.encode(chr(code))[1:-1]: bytes([code]) for code in range(32)}


def _survives_json(column: Column, rows: Sequence[Row], at: int) -> bool:
    """JSON would turn NaN into null, and drop the seconds of a zone's offset."""
    cell = itemgetter(at)
    types = set(map(type, map(cell, rows)))
    if types <= _ANYWHERE:
        return True
    own = _OWN_TYPES.get(column.kind)
    if types - {type(None)} != {own} and (own is not Decimal or types - _ANYWHERE != {own}):
        return False
    values = filter(None, map(cell, rows))
    if own is float:
        return all(map(math.isfinite, values))
    if own is datetime or own is time:
        return not any(
            offset.seconds % 60 or offset.microseconds for offset in set(map(own.utcoffset, values)) if offset
        )
    return True


def spelled(columns: Sequence[Column], rows: Sequence[Row]) -> bytes | None:
    """The rows for a COPY with `OPTIONS`, or None if some value needs the driver's slower way."""
    if not rows or set(map(len, rows)) != {len(columns)} or not set(map(type, rows)) <= {tuple, list}:
        return None
    if not all(_survives_json(column, rows, at) for at, column in enumerate(columns)):
        return None
    try:
        text = msgspec.json.Encoder().encode_lines(rows)[1:-2].replace(b"]\n[", b"\n") + b"\n"
    except UnicodeError:
        return None
    if b"\\" in text:
        text = _ESCAPE.sub(lambda match: _UNESCAPED.get(match[0], match[0]), text)
    return None if b"\0" in text else text
