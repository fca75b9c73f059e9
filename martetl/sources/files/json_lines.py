"""JSON Lines: one object on each line."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal
from typing import Any

import msgspec

from martetl.sources.files.document import MAX_NESTING, BadRow, Batch, Document
from martetl.sources.files.json_keys import repeated_in_text
from martetl.sources.files.lines import Lines
from martetl.sources.files.records import TOO_DEEP, batches
from martetl.sources.files.values import encode_json

_decode = msgspec.json.Decoder(float_hook=Decimal).decode


def read(document: Document) -> Iterator[Batch]:
    return batches(_records(document), "record" if document.from_http else "line", document)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        inner = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        if not (level := [item for items in inner for item in items if isinstance(item, dict | list)]):
            return False
    return True


def _may_repeat_a_key(line: bytes, record: Any) -> bool:
    """A key that was dropped takes its colon with it. An escaped colon could make up for that."""
    colons = line.count(b":")
    if type(record) is not dict or colons == len(record):
        return False
    return colons != encode_json(record).count(b":") or b"\\u003" in line


def _records(document: Document) -> Iterator[tuple[int, Any, int]]:
    with closing(Lines(document)) as lines:
        while lines.queue(1 << 18):
            while lines.waiting:
                line = lines.waiting.popleft().removeprefix(BOM_UTF8)  # files that were joined have several
                lines.number += 1
                if not line or line.isspace():
                    continue
                try:
                    record = _decode(line)
                    if line.count(b"[") + line.count(b"{") > MAX_NESTING and _is_too_deep(record):
                        raise RecursionError
                    if _may_repeat_a_key(line, record) and (twice := repeated_in_text(line.decode())):
                        record = BadRow(lines.number, f"the record {twice}", line.decode().rstrip())
                except RecursionError:
                    record = BadRow(lines.number, TOO_DEEP, line.decode().rstrip())
                except (msgspec.DecodeError, ArithmeticError) as error:
                    hint = '; for a whole document, set format = "json"' if line.strip() in (b"[", b"{") else ""
                    hint = "; JSON has no NaN or Infinity" if b"NaN" in line or b"Infinity" in line else hint
                    reason = f"the line is not one JSON value ({error}){hint}"
                    record = BadRow(lines.number, reason, line.decode().rstrip())
                yield lines.number, record, len(line)
