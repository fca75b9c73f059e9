"""CSV in UTF-8. NULL is an empty field, and empty text is a pair of quotes."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

from martetl.db.backend import Row
from martetl.db.types import Column, Kind
from martetl.project.file_settings import Export
from martetl.sources.files.values import as_text

# A spreadsheet runs these even between quotes. A number with a sign does no harm.
_FORMULA = re.compile(r"(?![-+]?[\d.]+\Z)(?:[\t\r]|\s*[-=+@\uff1d\uff0b\uff0d\uff20])")
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]|^ | $|^$|^\\\.$')
_TEXTUAL = (Kind.TEXT, Kind.JSON, Kind.OTHER)


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _text(value: Any) -> str:
    text = as_text(value)
    return _quoted(f"'{text}" if _FORMULA.match(text) else text)


def _other(value: Any) -> str:
    return _quoted(as_text(value))


def write(file: BinaryIO, columns: Sequence[Column], rows: Iterable[Row], export: Export) -> None:
    """Joined by hand, because before Python 3.12 the csv module writes NULL and empty text alike."""
    join = (export.delimiter or ("\t" if export.path.lower().endswith(".tsv") else ",")).join
    spell = [_text if c.kind in _TEXTUAL else _other if c.kind is Kind.INTERVAL else as_text for c in columns]
    file.write(f"{join(_text(column.name) for column in columns)}\n".encode())
    for row in rows:
        fields = ["" if value is None else text(value) for text, value in zip(spell, row, strict=True)]
        file.write(f"{join(fields)}\n".encode())
