"""A JSON document of any size: a list of objects, or an object that holds one."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, repeat
from operator import itemgetter
from typing import Any

import ijson

from martetl.sources.files.document import MAX_NESTING, MAX_RECORD, BadRow, Batch, Document
from martetl.sources.files.json_keys import Watch
from martetl.sources.files.records import TOO_DEEP, batches
from martetl.sources.files.values import as_text

_STEP = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
_PAIR = re.compile(rb"\\ud[89ab]\w\w\\ud[c-f]\w\w", re.IGNORECASE)
_HALF = re.compile(rb"\\ud(?:[c-f]\w\w|[89ab]\w\w(?=[^\\]|\\[^u]|\\u\w{4}))", re.IGNORECASE)


class _Utf8:
    """A text file as the UTF-8 bytes that ijson reads."""

    def __init__(self, text: Any, document: Document) -> None:
        self._text = text
        self._document = document
        self._tail = b""
        self.taken = 0

    def read(self, size: int) -> bytes:
        data: bytes = self._text.read(size).encode()
        data = data if self.taken else data.removeprefix(codecs.BOM_UTF8)
        self.taken += len(data)
        if b"\\" in (recent := self._tail + data):  # ijson would turn half a surrogate pair into another character
            recent = _PAIR.sub(b"_", recent.replace(b"\\\\", b"_"))
            if half := _HALF.search(recent):
                near = recent[max(half.start() - 40, 0) : half.end() + 20].decode(errors="ignore")
                raise self._document.error(f"{half[0].decode()} is only half a character, in {near!r}")
        self._tail = recent[-12:]
        return data


@contextmanager
def _opened(document: Document) -> Iterator[_Utf8]:
    encoding = document.table.encoding
    try:
        with document.path.open(encoding=encoding) as text:
            yield _Utf8(text, document)
    except UnicodeError:
        raise document.error(f"this is not {encoding} text; set `encoding` to the one it has") from None
    except SystemError:  # how ijson passes on Python's refusal of an integer of thousands of digits
        raise document.error("a number has too many digits") from None
    except (ijson.JSONError, ArithmeticError) as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        problem, *near = [line.strip() for line in reason.splitlines()[:2] if line.strip()]
        raise document.error(f"this is not valid JSON: {' Near: '.join([problem, *near])}") from None


def read(document: Document) -> Iterator[Batch]:
    if document.path.stat().st_size:
        yield from batches(records(document), "record", document)


def field(document: Document, path: str) -> Any:
    """The value at a dotted path, or None."""
    with _opened(document) as stream:
        return next(ijson.items(stream, path), None)


def outline(document: Document) -> Iterator[tuple[str, str, Any]]:
    """The path, event and value of all that lies outside lists, and of the items of the outermost lists."""
    with _opened(document) as stream:
        lists = 0
        for path, event, value in ijson.parse(stream, multiple_values=True):
            lists -= event == "end_array"
            if not lists or (lists == 1 and event == "start_map"):
                yield path, event, value
            lists += event == "start_array"


def records(document: Document) -> Iterator[tuple[int, Any, int]]:
    with _opened(document) as stream:  # first, since the memory for a path grows with the square of its depth
        steps = map(_STEP.get, map(itemgetter(0), ijson.basic_parse(stream, multiple_values=True)), repeat(0))
        if any(map(MAX_NESTING.__lt__, accumulate(steps))):
            raise document.error(TOO_DEEP)
    prefix = _prefix(document)
    with _opened(document) as stream:
        before, watch = 0, Watch()
        for number, record in enumerate(ijson.items(stream, prefix, watch.object_type, multiple_values=True), 1):
            if stream.taken - before > MAX_RECORD:
                raise document.error(f"it is larger than the limit of {MAX_RECORD >> 20} MB", f"record {number}")
            if twice := watch.repeated_in(record):
                record = BadRow(number, f"the record {twice}", as_text(record))
            yield number, record, stream.taken - before
            before = stream.taken


def _prefix(document: Document) -> str:
    """Where the records are. A missing list must not pass for an empty one."""
    wanted = document.table.records
    lists: dict[str, bool] = {}
    for path, event, _ in outline(document):
        if path == (wanted or "").strip(".") and event == "start_array":
            return f"{path}.item".lstrip(".")
        if wanted == "." and event == "start_map":
            return ""
        if event == "start_array":
            lists[path] = False
        elif event == "start_map" and path.removesuffix(".item") in lists:
            lists[path.removesuffix(".item")] = True
    if not wanted and not any(lists.values()) and not (lists and document.from_http):
        return ""
    choices = " or ".join(
        f'records = "{path or "."}"' for path in [*(p for p in lists if lists[p] or len(lists) < 4)][:5]
    )
    if wanted:
        raise document.error(f'there is no list at records = "{wanted}"' + (f"; try {choices}" if choices else ""))
    raise document.error(f'say where the rows are: {choices}, or records = "." if the whole object is one row')
