"""Projects for dbt and SQLMesh, with hooks that do what martetl's do."""

import json

from benchmarks.data.tpch import FIRST_DAY, totals
from benchmarks.peers import program
from benchmarks.race import Contender, shell
from benchmarks.tools import HOOK_LOG, POINTS, hook

PEERS = ("dbt", "SQLMesh")
HOOKS = [hook(point) for point in POINTS]


def dbt(bench, mart, models, /, **settings):
    """A dbt project, built once. It writes to the schema `dbt`."""
    login = {"type": "postgres", "host": "127.0.0.1", "port": mart.port, "user": "postgres", "password": ""}
    login |= {"dbname": mart.name, "schema": "dbt", "threads": 4}
    files = {f"models/{name}.sql": text for name, text in models.items()}
    files["profiles.yml"] = json.dumps({"bench": {"target": "mart", "outputs": {"mart": login}}})
    files["dbt_project.yml"] = json.dumps({"name": "bench", "profile": "bench"} | settings)
    command = shell(program(bench, "dbt", "dbt"), "run", "--quiet", "--no-write-json")
    contender = Contender("dbt", bench.folder(f"{mart.name}_dbt", files), command)
    mart.sql(HOOK_LOG)
    contender.run()
    return contender


def sqlmesh(bench, mart, models, day, **settings):
    """A SQLMesh project, built up to the eve of FIRST_DAY. Each run takes in the days up to `day()`."""
    login = {"type": "postgres", "host": "127.0.0.1", "port": mart.port, "user": "postgres", "password": ""}
    config = {"gateways": {"mart": {"connection": login | {"database": mart.name}}}}
    config |= {"model_defaults": {"dialect": "postgres", "start": "2020-01-01"}} | settings
    files = {f"models/{name}.sql": text for name, text in models.items()} | {"config.yaml": json.dumps(config)}
    folder, tool = bench.folder(f"{mart.name}_sqlmesh", files), program(bench, "SQLMesh", "sqlmesh")
    mart.sql(HOOK_LOG)
    Contender("SQLMesh", folder, shell(tool, "plan", "--auto-apply", "--execution-time", FIRST_DAY)).run()
    return Contender("SQLMesh", folder, lambda: shell(tool, "run", "--skip-janitor", "--end", day()))


def dbt_totals(bench, source, mart):
    since = """
        {% if is_incremental() %}
          WHERE o.updated_at > '{{ run_query("SELECT max(updated_at) FROM " ~ this).columns[0][0] if execute }}'
        {% endif %}"""
    select = totals("mart.orders", "mart.lineitem", since).replace(
        "count(*)", "max(o.updated_at) AS updated_at, count(*)"
    )
    settings = {"+materialized": "incremental", "+unique_key": "o_orderkey", "+incremental_strategy": "merge"}
    settings |= {"+indexes": [{"columns": ["o_orderkey"], "unique": True}, {"columns": ["updated_at"]}]}
    settings |= {"+pre-hook": HOOKS[1:3], "+post-hook": HOOKS[3:5]}
    project = {"models": settings, "on-run-start": HOOKS[:1], "on-run-end": HOOKS[5:]}
    contender = dbt(bench, mart, {"totals": select}, **project)
    contender.check = lambda: source.check(mart, "dbt", ["totals"])
    return contender


def sqlmesh_totals(bench, source, mart):
    statements = [
        "MODEL (name sqlmesh_mart.totals, kind INCREMENTAL_BY_UNIQUE_KEY (unique_key o_orderkey), columns "
        "(o_orderkey bigint, o_custkey bigint, o_orderdate date, line_count bigint, revenue numeric))",
        *HOOKS[1:3],
        totals("mart.orders", "mart.lineitem", "WHERE o.updated_at BETWEEN @start_dt AND @end_dt"),
        "CREATE UNIQUE INDEX IF NOT EXISTS totals_key ON @this_model USING btree (o_orderkey)",
        *HOOKS[3:5],
    ]
    models = {"totals": ";\n".join(statements)}
    contender = sqlmesh(bench, mart, models, lambda: source.day, before_all=HOOKS[:1], after_all=HOOKS[5:])
    contender.check = lambda: source.check(mart, "sqlmesh_mart", ["totals"])
    return contender
