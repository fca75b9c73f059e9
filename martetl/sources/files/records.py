"""Records with names of their own, as JSON and XML have them, to batches of rows."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from martetl.sources.files.document import BATCH_BYTES, MAX_NESTING, BadRow, Batch, Document, column_names
from martetl.sources.files.values import as_text

TOO_DEEP = f"values are nested deeper than the limit of {MAX_NESTING} levels"
_BATCH_ROWS = 5000


def batches(records: Iterable[tuple[int, Any, int]], unit: str, document: Document) -> Iterator[Batch]:
    """Each record comes with its number and roughly its size in bytes. A `BadRow` may stand in its place."""
    records = iter(records)
    headings: dict[str, None] = {}
    while True:
        batch, kept, total = Batch(unit, ()), [], 0
        number = None
        for number, record, size in islice(records, _BATCH_ROWS):
            if isinstance(record, BadRow):
                batch.bad.append(record)
            elif not isinstance(record, dict):
                batch.bad.append(BadRow(number, "the record is not an object with named fields", as_text(record)))
            elif record:
                if not record.keys() <= headings.keys():
                    headings |= dict.fromkeys(record)
                    try:
                        column_names(headings)
                    except ValueError as error:
                        raise document.error(str(error), f"{unit} {number}") from None
                kept.append(record)
                batch.numbers.append(number)
            if (total := total + size) > BATCH_BYTES:
                break
        if number is None:
            return
        batch.names = column_names(headings)
        batch.rows = [tuple(map(record.get, headings)) for record in kept]
        yield batch
