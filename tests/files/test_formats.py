import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq


def workbook(merge=None, **sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for place, value in rows.items() if isinstance(rows, dict) else ():
            sheet[place] = value
        for row in rows if isinstance(rows, list) else ():
            sheet.append(row)
    if merge:
        sheet.merge_cells(merge)
    book.save(buffer)
    return buffer.getvalue()


def parquet(**columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer)
    return buffer.getvalue()


def missing(results, **expected):
    """The results that lack one of their expected words."""
    return {name: results[name] for name, words in expected.items() if any(w not in results[name] for w in words)}


def test_sheets(each):
    rows = [["ID", "Note", "Day", "Sum"], [1, None, date(2026, 3, 4), 0.1 + 0.2], [], [2, "007", "25/12/2026", "1,5"]]
    types = 'columns = { id = "int", day = "date", sum = "numeric(6,2)" }'
    results = each(
        {
            "plain": ("a.xlsx", workbook(data=rows), types),
            "titled": (
                "a.xlsx",
                workbook(notes=[["Read me"]], data=[[], ["Report"], [], *([None, *r] for r in rows)]),
                types,
            ),
            "named": ("a.xlsx", workbook(old=rows[:2], new=rows), f'{types}\nsheet = "New"'),
            "untyped": ("a.xlsx", workbook(data=rows[:2]), 'drop = "sum"'),
            "merged": (
                "a.xlsx",
                workbook("C3:C4", data={"B2": "n", "C2": "v", "B3": 1, "C3": "x", "B4": 2, "B5": 3}),
                "",
            ),
            "several": ("a.xlsx", workbook(old=rows, new=rows), types),
            "error": ("a.xlsx", workbook(data={"B3": "v", "B4": "#DIV/0!"}), ""),
            "formula": ("a.xlsx", workbook(data=[["v", "w"], [1, "=A2*2"]]), ""),
            "vast": ("a.xlsx", workbook(data={"A1": "v", "XFD1048576": "x"}), ""),
            "other": ("a.xlsx", "v\n1\n", ""),
        }
    )
    expected = [(1, None, date(2026, 3, 4), Decimal("0.3")), (2, "007", date(2026, 12, 25), Decimal("1.5"))]
    assert [results[name] for name in ("plain", "titled", "named")] == [expected] * 3
    assert results["merged"] == [("1", "x"), ("2", "x"), ("3", None)]
    assert results["untyped"] == [("1", None, "2026-03-04")]
    words = {"several": ["`sheet`"], "error": ["row 4", "#DIV/0!"], "formula": ["cell B2"], "vast": ["limit"]}
    assert missing(results, **words, other=["workbook"]) == {}


def test_json_lines_keep_exact_numbers_and_a_late_key(drop):
    last = (
        '{"ID2": 1, "id": 9007199254740993, "n": 0.12345678901234567890123, "doc": {"big": 123456789012345678901234}}'
    )
    drop.put("a.jsonl", '{"id": 1}\n' * 20_000 + last + '\n\n[1]\n{"id":\n{"id": 1.5}')
    drop.config('columns = { id = "bigint", n = "numeric", doc = "jsonb" }\nmax_rejects = 3')
    drop.run()
    exact = (9007199254740993, Decimal("0.12345678901234567890123"), {"big": 123456789012345678901234}, "1")
    assert drop.rows("id, n, doc, id2", "id > 1") == [exact]
    assert sorted(row["place"] for row in drop.rejects()) == [f"a.jsonl, line {n}" for n in (20003, 20004, 20005)]


def test_json_documents(each):
    records = '[{"id": 9007199254740993, "Tags": ["a", 1.10]}, {"Tags": "", "id": true}]'
    deep = '{"v": ' + "[" * 100_000 + "]" * 100_000 + "}"
    results = each(
        {
            "list": ("a.json", "\ufeff" + records, ""),
            "inner": ("a.json", f'{{"data": {{"items": {records}}}}}', 'records = "data.items"'),
            "single": ("a.json", '{"id": 1, "tags": [2]}', ""),
            "unsaid": ("a.json", f'{{"data": {records}}}', ""),
            "wrong": ("a.json", f'{{"data": {records}}}', 'records = "items"'),
            "blank": ("a.json", "[{}]", ""),
            "digits": ("a.json", f'[{{"v": {"9" * 5000}}}]', ""),
            "cut": ("a.json", records[:-9], ""),
            "deep": ("a.json", deep, ""),
            "deep_line": ("a.jsonl", deep, ""),
            "clash": ("a.json", json.dumps([{"Dose (mg)": 1}, {"dose mg": 2}]), ""),
            "zero": ("a.json", json.dumps([{"v": "a\0"}]), ""),
        }
    )
    assert results["list"] == results["inner"] == [("9007199254740993", '["a",1.10]'), ("true", "")]
    assert results["blank"] == []
    assert "digits" in results["digits"].partition(":")[2]
    assert results["single"] == [("1", "[2]")]
    words = {
        "unsaid": ['records = "data"'],
        "wrong": ['records = "data"'],
        "cut": ["not valid JSON"],
        "deep": ["nested"],
    }
    assert missing(results, **words, deep_line=["nested"], clash=["Dose (mg)", "dose mg"], zero=["zero byte"]) == {}


def test_xml_records(each, tmp_path):
    (tmp_path / "private").write_text("private")
    rows = '<row id="1"><Name>Zoë</Name><tag>a</tag><tag>b</tag></row><row id="2"><Name/></row>'
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    entity = f'<!DOCTYPE r [<!ENTITY e SYSTEM "{(tmp_path / "private").as_uri()}">]><r><row><v>&e;</v></row></r>'
    results = each(
        {
            "plain": (
                "a.xml",
                f'<?xml version="1.0" encoding="latin1"?><r xmlns="urn:x">{rows}</r>'.encode("latin1"),
                "",
            ),
            "inner": ("a.xml", f"<r><made>today</made><rows>{rows}</rows></r>", 'records = "row"'),
            "wrapped": ("a.xml", f"<r><rows>{rows}</rows></r>", ""),
            "wrong": ("a.xml", f"<r>{rows}</r>", 'records = "line"'),
            "cut": ("a.xml", f"<r>{rows}", ""),
            "entity": ("a.xml", entity, ""),
            "laughs": ("a.xml", f'<!DOCTYPE r [<!ENTITY e0 "ha">{laughs}]><r><row><v>&e9;</v></row></r>', ""),
            "deep": ("a.xml", "<a>" * 5000 + "</a>" * 5000, ""),
        },
        "id, name, tag",
    )
    assert results["plain"] == results["inner"] == [("1", "Zoë", '["a","b"]'), ("2", None, None)]
    words = {"wrapped": ['records = "row"'], "wrong": ["there are row"], "cut": ["line 1"], "entity": ["entity"]}
    assert missing(results, **words, laughs=["not valid XML"], deep=["nested"]) == {}


def test_parquet_keeps_its_types_on_both_paths(each):
    moment = datetime(2026, 3, 4, 5, 6, 7, 123456)
    texts = ["", None, 'a,"b"\nc']
    count = 21_000
    columns = {
        "ID": pa.array(range(count), pa.uint64()),
        "text": pa.array(texts * (count // 3)).dictionary_encode(),
        "exact": [Decimal("12345678901234567890.123")] * count,
        "single": pa.array([0.1] * count, pa.float32()),
        "day": [moment.date()] * count,
        "naive": pa.array([moment] * count, pa.timestamp("ns")),
        "zoned": pa.array([moment] * count, pa.timestamp("us", "Europe/Oslo")),
        "clock": [moment.time()] * count,
        "ok": [True] * count,
    }
    results = each(
        {
            "bulk": ("a.parquet", parquet(**columns), ""),
            "by_row": ("a.parquet", parquet(**columns), "max_rows = 3"),
            "nested": ("a.parquet", parquet(id=[1], doc=[{"a": [1, None]}], raw=[b"\0"]), ""),
            "inner_nan": ("a.parquet", parquet(v=[[float("nan")]]), ""),
            "nanos": ("a.parquet", parquet(at=pa.array([1], pa.timestamp("ns"))), ""),
            "narrowed": ("a.parquet", parquet(v=[1.0, 1.5]), 'columns = { v = "int" }'),
            "other": ("a.parquet", "v\n1\n", ""),
        }
    )
    rest = (Decimal("12345678901234567890.123"), 0.1, moment.date(), moment, moment.replace(tzinfo=UTC), moment.time())
    assert results["bulk"][:3] == results["by_row"] == [(n, text, *rest, True) for n, text in enumerate(texts)]
    assert len(results["bulk"]) == count
    assert results["nested"] == [(1, {"a": [1, None]}, b"\0")]
    assert missing(results, nanos=["column at"], inner_nan=["NaN"], narrowed=["row 2", "1.5"], other=["Parquet"]) == {}
