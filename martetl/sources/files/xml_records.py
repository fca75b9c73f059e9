"""XML records. An element's attributes and children are its columns; anything nested deeper becomes JSON."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from xml.etree.ElementTree import Element, ParseError, iterparse

from martetl.sources.files.document import MAX_NESTING, MAX_RECORD, Batch, Document
from martetl.sources.files.records import TOO_DEEP, batches

_SCHEMA_INSTANCE = "{http://www.w3.org/2001/XMLSchema-instance}"


def read(document: Document) -> Iterator[Batch]:
    if document.path.stat().st_size:
        yield from batches(_records(document), "record", document)


@lru_cache(maxsize=4096)
def _local(name: str) -> str:
    return name.rpartition("}")[2]


def _fields(element: Element) -> dict[str, Any]:
    children: dict[str, list[Any]] = {}
    for child in element:
        children.setdefault(_local(child.tag), []).append(_value(child))
    fields: dict[str, Any] = {name: values if len(values) > 1 else values[0] for name, values in children.items()}
    for key, value in element.attrib.items():
        if not key.startswith(_SCHEMA_INSTANCE):
            name = _local(key)
            fields[f"@{key}" if name in fields else name] = value
    if text := "".join([element.text or "", *(child.tail or "" for child in element)]).strip():
        fields["#text"] = text
    return fields


def _value(element: Element) -> Any:
    if len(element) or ((keys := element.keys()) and any(not key.startswith(_SCHEMA_INSTANCE) for key in keys)):
        return _fields(element)
    text = element.text or ""
    return (
        text.strip() if text.lstrip(" \t").startswith("\n") else text
    ) or None  # on lines of its own, it is indented


def _records(document: Document) -> Iterator[tuple[int, Any, int]]:
    """Parsed by expat, which fetches no external entity and bounds the growth of internal ones."""
    given = document.table.records
    wanted = [_local(part).rpartition(":")[2] for part in (given or "").strip("/").split("/")]
    advice = 'name the element of a row, as in records = "%s"'
    path: list[Element] = []
    record: Element | None = None
    first = None
    number = before = 0
    others: dict[str, None] = {}
    with document.path.open("rb") as stream:
        try:
            for event, element in iterparse(stream, ("start", "end")):
                if event == "start":
                    path.append(element)
                    if len(path) > MAX_NESTING:
                        raise document.error(TOO_DEEP)
                    if record is None:
                        names = [_local(step.tag) for step in path[-len(wanted) :]]
                        if names == wanted if given else len(path) == 2:
                            record, before = element, stream.tell()
                        elif len(path) > 1 and len(others) < 8:
                            others[names[-1]] = None
                    continue
                path.pop()
                if record is not None and element is record:
                    record, number, name = None, number + 1, _local(element.tag)
                    size = stream.tell() - before
                    if size > MAX_RECORD:
                        raise document.error(
                            f"it is larger than the limit of {MAX_RECORD >> 20} MB", f"record {number}"
                        )
                    first = first or name
                    if not given and name != first:
                        raise document.error(f"the root holds both <{first}> and <{name}>; {advice % name}")
                    if not given and _is_wrapper(element):
                        raise document.error(f"<{name}> holds a list; {advice % _local(element[0].tag)}")
                    yield number, _fields(element), size
                if record is None and path:
                    path[-1].remove(element)
        except (ParseError, LookupError, ValueError) as error:
            raise document.error(f"this is not valid XML: {error}") from None
    if not number and others and document.table.on_no_rows != "ignore":
        raise document.error(
            f'there is no element for records = "{given}", but there are {", ".join(others)}; '
            'if the file simply has no rows, set on_no_rows = "ignore"'
        )


def _is_wrapper(element: Element) -> bool:
    return len({child.tag for child in element}) == 1 and (len(element) > 1 or len(element[0]) > 0)
