"""JSON Lines: one object on each line."""

from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal
from typing import Any

import msgspec

from martetl.sources.files.document import MAX_NESTING, BadRow, Batch, Document
from martetl.sources.files.lines import Lines
from martetl.sources.files.records import TOO_DEEP, batches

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


def _records(document: Document) -> Iterator[tuple[int, Any, int]]:
    with closing(Lines(document)) as lines:
        while lines.queue(1 << 18):
            while lines.waiting:
                line = lines.waiting.popleft()
                lines.number += 1
                if line.isspace():
                    continue
                try:
                    record = _decode(line)
                    if line.count(b"[") + line.count(b"{") > MAX_NESTING and _is_too_deep(record):
                        raise RecursionError
                except RecursionError:
                    record = BadRow(lines.number, TOO_DEEP, line.decode().rstrip())
                except (msgspec.DecodeError, ArithmeticError) as error:
                    hint = '; for a whole document, set format = "json"' if line.strip() in (b"[", b"{") else ""
                    hint = "; JSON has no NaN or Infinity" if b"NaN" in line or b"Infinity" in line else hint
                    reason = f"the line is not one JSON value ({error}){hint}"
                    record = BadRow(lines.number, reason, line.decode().rstrip())
                yield lines.number, record, len(line)
