"""The same rows in each format that martetl reads."""

import csv
import gzip
import json
import sqlite3
from contextlib import closing
from datetime import date, timedelta

COLUMNS = {"id": "bigint", "name": "text", "amount": "numeric", "sold_on": "date", "note": "text"}
SELECT = """SELECT n AS id, 'name ' || n * 7919 % 100003 AS name, n % 4000 / 4.0 AS amount,
                   date '2020-01-01' + (n % 1000)::integer AS sold_on, 'a note, "quoted", on row ' || n AS note
            FROM generate_series(1::bigint, {count}) n"""


def rows(count, spell_date=str):
    """What SELECT returns."""
    for n in range(1, count + 1):
        day = spell_date(date(2020, 1, 1) + timedelta(n % 1000))
        yield n, f"name {n * 7919 % 100003}", n % 4000 / 4, day, f'a note, "quoted", on row {n}'


def _records(count, **options):
    return (dict(zip(COLUMNS, row, strict=True)) for row in rows(count, **options))


def _csv(path, count):
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *rows(count)])


def _jsonl(path, count):
    path.write_text("".join(json.dumps(record) + "\n" for record in _records(count)))


def _json(path, count):
    path.write_text(json.dumps(list(_records(count))))


def _parquet(path, count):
    from pyarrow import Table, parquet

    parquet.write_table(Table.from_pylist(list(_records(count, spell_date=lambda day: day))), path)


def _xlsx(path, count):
    from xlsxwriter import Workbook

    with Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([COLUMNS, *rows(count, lambda day: day)]):
            sheet.write_row(number, 0, row)


def _sqlite(path, count):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, amount REAL, sold_on DATE, note TEXT)")
        database.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", rows(count))


# By file extension.
WRITERS = {
    "csv": _csv,
    "csv.gz": _csv,
    "jsonl": _jsonl,
    "json": _json,
    "parquet": _parquet,
    "xlsx": _xlsx,
    "sqlite": _sqlite,
}
