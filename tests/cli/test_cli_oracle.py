"""The commands on an Oracle mart, where DDL cannot be undone. Without a real server, on the stand-in."""

import json

from contract.conftest import Etl
from contract.databases import Oracle, Postgres
from oracle.servers import new_schema, oracle_server  # noqa: F401


def test_the_commands_on_an_oracle_mart(project, new_database, new_schema):  # noqa: F811
    etl = Etl(project, Postgres(new_database()), Oracle(new_schema()))
    etl.source.create("cases", key="id", id="integer", drug="text")
    etl.source.insert("cases", (1, "a"))
    etl.table("rm_case", "id", origin="cases")
    etl.file("sql/reporting/total.sql", "SELECT count(*) AS n FROM rm_case")
    etl.procedure("shout", "UPDATE stg_rm_case SET drug = upper(drug); COMMIT;")
    etl.config('[hooks]\nbefore_reporting = "shout"')
    said = etl.cli("check", expect=1).stdout
    assert "shout, or code that it uses, has a COMMIT" in said
    assert "total.sql: it needs rm_case" in said
    assert "1 problem found" in said
    assert "only after a run" in etl.cli("hooks", "test", "before_reporting", expect=2).stderr

    etl.procedure("shout", "UPDATE stg_rm_case SET drug = drug || '!';")
    etl.run()
    etl.file("sql/reporting/wrong.sql", "SELECT nope FROM rm_case")
    assert "problem: sql/reporting/wrong.sql" in etl.cli("check", expect=1).stdout
    assert "shout SUCCEEDED" in etl.cli("hooks", "test", "before_reporting").stdout
    assert json.loads(etl.cli("sql", "--json", "SELECT id, drug FROM stg_rm_case;").stdout) == [{"id": 1, "drug": "a!"}]
    assert "DELETE FROM" in etl.cli("plan", "--sql").stdout
    assert [run["run_id"] for run in json.loads(etl.cli("status", "--json").stdout)["runs"]] == [1]
    assert "0 runs" in etl.cli("logs", "--prune", "0").stdout
