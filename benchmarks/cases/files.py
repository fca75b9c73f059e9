"""Files into a published table."""

import json
import shutil
import subprocess

from benchmarks import tools
from benchmarks.data import tpch
from benchmarks.data.files import COLUMNS, SELECT, WRITERS
from benchmarks.peers import program
from benchmarks.race import Contender, race, same, shell
from benchmarks.table import report, report_growth

WITH_DLT = ("parquet", "xlsx")


def _martetl(bench, source, settings, columns, expected):
    mart = bench.database("martetl")
    ours = tools.martetl(bench, mart, source, {"t": settings})
    ours.prepare, ours.check = mart.reset, lambda: same(mart.digest("mart.t", columns), expected(), "martetl")
    return ours


def _dlt(bench, kind, path, columns, expected, *more):
    mart, folder = bench.database("dlt"), bench.folder("dlt")

    def prepare():
        mart.reset()
        shutil.rmtree(folder / "pipelines", ignore_errors=True)

    command = shell(program(bench, "dlt"), tools.SCRIPTS / "with_dlt.py", kind, mart.url, path, "t", *more)
    return Contender("dlt", folder, command, lambda: same(mart.digest("mart.t", columns), expected(), "dlt"), prepare)


def large_csv(bench):
    scale, columns, floor = bench.scale / 2, tpch.LINEITEM, bench.database("psql")
    write = f"{tpch.generate('lineitem', scale)} > t.csv"
    folder = bench.cached_folder(
        f"lineitem_{scale:g}", lambda to: subprocess.run(write, shell=True, cwd=to, check=True)
    )

    def expected():
        return floor.digest("t", columns)

    copy = tools.psql(floor, tools.create_table("t", columns), "COPY t FROM STDIN (FORMAT csv, HEADER)")
    contenders = [
        Contender("psql", bench.folder("psql"), f"{copy} < {shell(folder / 't.csv')}", prepare=floor.reset),
        _martetl(bench, folder, {"from": "t.csv", "columns": columns}, columns, expected),
    ]
    if bench.with_peers:
        contenders.append(_dlt(bench, "csv", folder / "t.csv", columns, expected, json.dumps(columns)))
    timings = race(bench, contenders)
    report(f"A CSV of {expected()[0]:,} rows", timings.pop("martetl"), *timings.values(), faster={"dlt": 1.5})


def one_format(bench, name):
    count = bench.rows(100_000 if name == "xlsx" else 400_000)
    small = _load(bench, name, count // 4, with_dlt=False)["martetl"]
    ours, *peer = _load(bench, name, count, bench.with_peers and name in WITH_DLT).values()
    report_growth(f"{name}, {count:,} rows", ours, small, 4)
    if peer:
        report("", ours, *peer)


def _load(bench, name, count, with_dlt):
    file = f"t.{name}"
    folder = bench.cached_folder(f"{name}_{count}", lambda to: WRITERS[name](to / file, count))

    def expected():
        return bench.admin.digest(f"({SELECT.format(count=count)}) t", COLUMNS)

    if name == "sqlite":
        source, settings = f"sqlite:///{folder / file}", {"from": "t"}
    else:
        source, settings = folder, {"from": file} | ({} if name == "parquet" else {"columns": COLUMNS})
    peer = [_dlt(bench, name, folder / file, COLUMNS, expected)] if with_dlt else []
    return race(bench, [_martetl(bench, source, settings, COLUMNS, expected), *peer])
