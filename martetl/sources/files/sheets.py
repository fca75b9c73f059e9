"""A sheet of a workbook. calamine holds the sheet in memory, so its size is checked first."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any
from xml.etree.ElementTree import ParseError, fromstring
from zipfile import BadZipFile, ZipFile, is_zipfile

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from martetl.errors import did_you_mean
from martetl.sources.files.document import BadRow, Batch, Document, check_unpacked
from martetl.sources.files.header import HEAD_ROWS, Line, declared_in, find_header, without_totals
from martetl.sources.files.values import as_text

MAX_CELLS = 100_000_000
_BATCH_ROWS = 5000
_UNCALCULATED = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')
_FAR_CELL = re.compile(rb'<c r="([A-Z]{2,3})\d+"[^>]*[^/]>')
_ROW = re.compile(rb'<c r="[A-Z]+(\d+)"[^>]*[^/]>')


def read(document: Document) -> Iterator[Batch]:
    if not (size := document.path.stat().st_size):
        return
    try:
        with document.path.open("rb") as stream:
            if is_zipfile(document.path):
                with ZipFile(document.path) as zipped:
                    check_unpacked(document.label, sum(part.file_size for part in zipped.infolist()), size)
            lines = _choose(CalamineWorkbook.from_filelike(stream), document)
    except (CalamineError, BadZipFile, ParseError, KeyError) as error:
        raise document.error(f"this is not a readable workbook: {error}") from None
    if not (head := list(islice(lines, HEAD_ROWS))):
        return
    names, last = find_header(head, document, "row")
    margin = min((_indent(line) for line in head if line.number >= last), default=0) if document.table.header else 0
    names, nulls = names[margin:], document.table.null
    width, batch = len(names), Batch("row", names)
    for line in chain(head, lines):
        number, cells = line.number, line.cells
        if number > last:
            if len(batch.rows) + len(batch.bad) >= _BATCH_ROWS:
                yield batch
                batch = Batch("row", names)
            outside, cells = [*cells[:margin], *cells[margin + width :]], cells[margin : margin + width]
            if CellError in map(type, cells):
                errors = {at: cell.value for at, cell in enumerate(cells) if isinstance(cell, CellError)}
                cells = [errors.get(at, cell) for at, cell in enumerate(cells)]
                if at := next((at + 1 for at, text in errors.items() if text not in nulls and at < width), 0):
                    reason = "the cell holds an error (if it stands for no value, list it in `null`)"
                    batch.bad.append(BadRow(number, reason, as_text(cells), names[at - 1], errors[at - 1]))
                    continue
            if outside and Line(number, outside).texts:
                batch.bad.append(
                    BadRow(number, f"the row has a value beyond its {width} named columns", as_text(cells))
                )
                continue
            batch.rows.append(cells if len(cells) == width else [*cells, *[None] * width][:width])
            batch.numbers.append(number)
    yield without_totals(batch, document)


def _indent(line: Line) -> int:
    return next(at for at, text in enumerate(line.texts) if text)


def _unmerged(
    rows: Iterable[list[Any]], ranges: Iterable[tuple[tuple[int, int], tuple[int, int]]], left: int
) -> Iterator[list[Any]]:
    """A cell that is merged over several rows holds its value in each of them."""
    starts = defaultdict(list)
    for (top, column), (bottom, _) in ranges:
        starts[top].append((column - left, bottom))
    spans: list[tuple[int, int, Any]] = []
    for number, cells in enumerate(rows):
        if spans := [span for span in spans if span[1] >= number]:
            for at, _, value in spans if any(cell is not None for cell in cells) else ():
                cells[at] = value
        spans += [(at, bottom, cells[at]) for at, bottom in starts.get(number, ()) if 0 <= at < len(cells)]
        yield cells


def _lines(workbook: CalamineWorkbook, name: str, document: Document) -> Iterator[Line]:
    merged = _inspect(name, document)
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=merged)
    if not sheet.start:
        return iter(())
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True, empty_as_none=True)
    if merged:
        rows = _unmerged(rows, sheet.merged_cell_ranges, sheet.start[1])
    numbered = islice(enumerate(rows, 1), document.table.skip_rows or 0, None)
    return (
        Line(number, cells)
        for number, cells in numbered
        if any(cell is not None and (type(cell) is not str or cell.strip()) for cell in cells)
    )


def _choose(workbook: CalamineWorkbook, document: Document) -> Iterator[Line]:
    """The sheet that is named, or the only one with data, or the only one with the declared columns."""
    if wanted := document.table.sheet:
        for name in workbook.sheet_names:
            if name.strip().lower() == wanted.strip().lower():
                return _lines(workbook, name, document)
        raise document.error(f"there is no sheet {wanted}.{did_you_mean(wanted, workbook.sheet_names)}")
    found: dict[str, tuple[int, Iterator[Line]]] = {}
    for sheet in workbook.sheets_metadata:
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible:
            lines = _lines(workbook, sheet.name, document)
            if head := list(islice(lines, HEAD_ROWS)):
                found[sheet.name] = max(declared_in(head, document)), chain(head, lines)
    named = [name for name in found if found[name][0]] or list(found)
    if len(named) > 1:
        raise document.error(f"the sheets {', '.join(named)} all hold data; choose one with `sheet`")
    if len(found) > 1:
        document.notes.append(f"sheet {named[0]}")
    return found[named[0]][1] if named else iter(())


def _inspect(name: str, document: Document) -> bool:
    """Whether an xlsx sheet has merged cells. Refuses a formula with no result, and a vast range."""
    if not is_zipfile(document.path):
        return False
    with ZipFile(document.path) as zipped:
        if "xl/workbook.xml" not in zipped.namelist():
            return False
        sheets = {s.get("name"): s.attrib for s in fromstring(zipped.read("xl/workbook.xml")).iterfind(".//{*}sheet")}
        link = next(value for key, value in sheets[name].items() if key.endswith("}id"))
        target = {r.get("Id"): r.attrib["Target"] for r in fromstring(zipped.read("xl/_rels/workbook.xml.rels"))}[link]
        width, height, tail, merged = 26, 0, b"", False
        with zipped.open(target[1:] if target.startswith("/") else f"xl/{target}") as part:
            while block := part.read(1 << 20):
                block, tail = tail + block, block[-(1 << 14) :]
                merged = merged or b"mergeCell " in block
                if b"<f" in block and (cell := _UNCALCULATED.search(block)):
                    problem = "a formula has no saved result; open the workbook in a spreadsheet and save it"
                    raise document.error(problem, f"cell {cell[1].decode()}")
                for letters in set(_FAR_CELL.findall(block)):
                    width = max(width, sum(26**at * (letter - 64) for at, letter in enumerate(letters[::-1])))
                if rows := _ROW.findall(block[-(1 << 14) :]) or _ROW.findall(block):
                    height = max(height, int(rows[-1]))
    if width * height > MAX_CELLS:
        raise document.error(f"sheet {name} spans {height:,} rows of {width:,} cells; the limit is {MAX_CELLS:,} cells")
    return merged
