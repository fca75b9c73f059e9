"""One feature at a time, beside the run that lacks it."""

from dataclasses import replace

from benchmarks import tools
from benchmarks.cases.shapes import transfer
from benchmarks.data import tpch
from benchmarks.data.shapes import PLAIN, Source
from benchmarks.peers import program
from benchmarks.race import Contender, race, same, shell, time_of
from benchmarks.table import report

HOOKS = """
import martetl


class Orders(martetl.Transfer):
    def on_reading_record(self, record):
        record["o_clerk"] = record["o_clerk"].lower()

    def on_writing_record(self, record):
        record["o_comment"] = record["o_comment"].upper()
"""


def _beside_first_load(bench, work, arguments="run", percent=0):
    source = Source(bench, "plain", PLAIN)
    mart, ours = transfer(bench, source)
    first = time_of(bench, replace(ours, name="its first load", prepare=mart.reset))
    later = time_of(bench, replace(ours, command=f"{tools.MARTETL} {arguments}"), lambda: source.change(percent))
    report(f"{work}, {source.rows:,} rows", later, first)


def half_changed(bench):
    _beside_first_load(bench, "50% changed", percent=50)


def repeated_initial(bench):
    _beside_first_load(bench, "A repeated initial load", "run --initial")


def verify(bench):
    _beside_first_load(bench, "`verify`", "verify")


def history(bench):
    source = Source(bench, "plain", PLAIN)
    (mart, ours), (plain_mart, plain) = transfer(bench, source, history=True), transfer(bench, source, "no_history")
    first = race(bench, [replace(ours, prepare=mart.reset), replace(plain, prepare=plain_mart.reset)])
    report(f"History, {source.rows:,} rows: initial", *first.values())
    later = race(bench, [ours, plain], source.change)
    versions = source.database.sql("SELECT sum(v + 1) FROM t")[0]
    same(mart.sql("SELECT count(*) FROM mart.t_history")[0], versions, "t_history")
    report("History: 1% changed", *later.values())


def start_up(bench):
    _, ours = transfer(bench, Source(bench, "plain", PLAIN, 1 / 100))
    ours.run()
    contenders = [Contender(name, ours.folder, f"{tools.MARTETL} {name}") for name in ("--help", "status")]
    if bench.with_peers:
        contenders.append(Contender("dlt --help", ours.folder, shell(program(bench, "dlt", "dlt"), "--help")))
    usage, status, *peer = race(bench, contenders).values()
    report("`--help`", usage, *peer, faster={"dlt --help": 3})
    report("`status`", status, *peer, faster={"dlt --help": 1})


def python_hooks(bench):
    source, columns = tpch.Source(bench, "source", bench.scale / 5).database, tpch.COLUMNS["orders"]
    edits = {"o_clerk": "lower(o_clerk)", "o_comment": "upper(o_comment)"}
    edited = ", ".join(f"{edits.get(name, name)} AS {name}" for name in columns)
    expected = source.digest(f"(SELECT {edited} FROM orders) t", columns)

    mart = bench.database("martetl")
    tables = {"orders": {"from": "orders", "python": "order_hooks:Orders"}}
    ours = tools.martetl(bench, mart, source, tables, files={"order_hooks.py": HOOKS})
    ours.prepare, ours.check = mart.reset, lambda: same(mart.digest("mart.orders", columns), expected, "martetl")
    contenders = [ours]
    if bench.with_peers:
        theirs = bench.database("bi_etl")
        peer = Contender(
            "bi_etl",
            bench.folder("bi_etl"),
            shell(program(bench, "bi_etl"), tools.SCRIPTS / "with_bi_etl.py", source.url, theirs.url),
            check=lambda: same(theirs.digest("orders", columns), expected, "bi_etl"),
            prepare=lambda: theirs.reset().sql(tools.create_table("orders", columns)),
        )
        contenders.append(peer)
    work = f"A reading and a writing hook in Python, {expected[0]:,} rows"
    report(work, *race(bench, contenders).values(), faster={"bi_etl": 10})
