"""Python tasks: their order, their transaction and the commit guard."""

import signal

import pytest
from harness import wait_until
from oracle.servers import new_schema, oracle_server  # noqa: F401

import martetl
from martetl.db.backend import COMMIT_RULE
from python.conftest import rows

TABLE = '[tables.cases]\nsource = "src"\nfrom = "cases"\n'
TASK = '[tasks.work]\npython = "hooks:Work"\nphase = "reporting"\n'
WAITING = "import martetl, time\nclass Work(martetl.Task):\n  def load(self): (self.root / 'began').touch(); "


def test_order_and_transaction(cases, hooks, calls):
    tasks = "".join(
        f'[tasks.{name}]\npython = "hooks:Work"\nphase = "{name}"\n' for name in ("post_etl", "reporting", "stage")
    )
    cases.config(
        TABLE
        + tasks
        + '[tasks.hook]\npython = "hooks:Work"\nparams = { n = 5 }\n[hooks]\nbefore_reporting = { task = "hook" }'
    )
    hooks("""
        from sqlalchemy import text
        class Work(martetl.Task):
            def init(self): calls.append(f"init {self.name}")
            def load(self):
                if self.name == "hook":
                    self.connection.execute(text("UPDATE stg_cases SET id = id + :n"), self.params)
                calls.append(self.connection.scalar(text("SELECT sum(id) FROM cases")))
                self.count("queries")
            def finish(self): calls.append("finish")
    """)
    result = cases.run()
    seen = {"stage": None, "hook": None, "reporting": 13, "post_etl": 13}
    assert calls == [call for name, total in seen.items() for call in (f"init {name}", total, "finish")]
    [step] = [step for step in result.steps if step.hook]
    assert (step.rows_updated, step.statistics["counters"]) == (2, {"queries": 1})
    assert list(step.statistics["hooks"]) == ["init", "load", "finish"]
    cases.file("config/martetl.toml", (cases.dir / "config/martetl.toml").read_text().replace("n = 5", "n = 6"))
    cases.run()
    assert rows(cases) == [(7, "a"), (8, "b")]


ESCAPES = [
    "c.commit()",
    "c.rollback()",
    "c.get_transaction().commit()",
    "c.begin()",
    "raw.commit()",
    "raw.cursor().connection.rollback()",
    "c.close(); raw.close(); c.engine.connect().exec_driver_sql('ABORT')",
    "c.exec_driver_sql('/* ; */ end')",
    "raw.execute(b'ROLLBACK; DELETE FROM public.kept')",
    "c.exec_driver_sql('DO $$ BEGIN COMMIT; END $$')",
    "raw.pgconn.exec_(b'COMMIT')",
    "raw.pgconn.exec_(b'ROLLBACK; DELETE FROM public.kept')",
    "raw.pgconn.exec_(b'ROLLBACK AND CHAIN; DELETE FROM public.kept')",
    "type(raw).commit(raw)",
    "with contextlib.suppress(Exception): c.commit()",
]


def test_no_route_ends_the_transaction(project, hooks):
    project.mart.sql("CREATE TABLE kept AS SELECT 1 AS n")
    project.config(TASK + 'on_error = "ignore"')
    for escape in ESCAPES:
        hooks(f"""
            import contextlib
            class Work(martetl.Task):
                def load(self):
                    c, raw = self.connection, self.connection.connection.driver_connection
                    c.exec_driver_sql("INSERT INTO public.kept VALUES (2)")
                    {escape}
                    c.exec_driver_sql("INSERT INTO public.kept VALUES (3)")
        """)
        with pytest.raises(martetl.GuardError, match=COMMIT_RULE):
            project.run()
        assert project.mart.sql("SELECT n FROM kept") == [(1,)], escape
    assert rows(project, "etl_publication") == []


def test_what_only_looks_like_a_commit_runs(cases, hooks):
    cases.config(TABLE + TASK + '[tasks.again]\npython = "hooks:Again"\nphase = "signal_helper"')
    hooks("""
        import psycopg.rows, sqlalchemy
        class Work(martetl.Task):
            def load(self):
                sql = self.connection.exec_driver_sql
                sql("CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END; -- commit")
                try:
                    with self.connection.begin_nested():
                        sql("INSERT INTO cases VALUES (1, 'twice')")
                except sqlalchemy.exc.IntegrityError:
                    sql("SET CONSTRAINTS ALL IMMEDIATE; UPDATE cases SET name = '; commit'")
                self.connection.connection.driver_connection.row_factory = psycopg.rows.dict_row
        class Again(martetl.Task):
            def load(self):
                table = sqlalchemy.Table("cases", sqlalchemy.MetaData(), autoload_with=self.connection)
                self.connection.execute(table.insert(), [{"id": 3, "name": "c"}, {"id": 4, "name": "d"}])
    """)
    cases.run()
    assert rows(cases) == [(1, "; commit"), (2, "; commit"), (3, "c"), (4, "d")]


def test_an_error_skips_finish_and_may_be_ignored(cases, hooks, calls):
    hooks("""
        class Work(martetl.Task):
            def load(self):
                self.connection.exec_driver_sql("DELETE FROM cases")
                self.connection.begin_nested()
                self.connection.exec_driver_sql("SELECT 1 / 0")
            def finish(self): calls.append("finish")
    """)
    cases.config(TABLE + TASK)
    with pytest.raises(martetl.DatabaseError, match=r"work: hooks\.py, line 8, in load: division by zero"):
        cases.run()
    assert any("Traceback" in (row["detail"] or "") for row in cases.log())
    cases.config(TABLE + TASK + 'on_error = "ignore"\nerror_mask = "22012"')
    assert cases.run().run.status == "SUCCEEDED_WITH_ERRORS"
    assert (len(rows(cases)), calls) == (2, [])


@pytest.mark.parametrize("wait", ["time.sleep(600)", "self.connection.exec_driver_sql('SELECT pg_sleep(600)')"])
def test_a_signal_or_a_timeout_ends_a_task(project, wait):
    project.file("hooks.py", WAITING + wait)
    project.config(TASK + 'timeout = "300ms"')
    with pytest.raises(martetl.DatabaseError, match="timeout"):
        project.run()
    (project.dir / "began").unlink()
    project.config(TASK)
    process = project.spawn("run")
    wait_until((project.dir / "began").exists)
    process.send_signal(signal.SIGINT)
    assert process.wait(15) == 130
    assert rows(project, "etl_run", "run_id, status") == [(1, "FAILED"), (2, "CANCELLED")]


def test_on_oracle(project, hooks, new_schema):  # noqa: F811
    project.mart = new_schema()
    project.mart.sql("CREATE TABLE kept (n NUMBER(9))")
    project.config(TASK)
    for escape in ["c.commit()", "c.exec_driver_sql('DROP TABLE kept')", "raw.cursor().execute('ROLLBACK')", ""]:
        hooks(f"""
            class Work(martetl.Task):
                def load(self):
                    c, raw = self.connection, self.connection.connection.driver_connection
                    c.exec_driver_sql("INSERT INTO kept VALUES (1)")
                    {escape}
        """)
        if escape:
            with pytest.raises(martetl.GuardError, match=COMMIT_RULE):
                project.run()
    project.run()
    assert project.mart.sql("SELECT n FROM kept") == [(1,)]


def test_martetl_stop_ends_a_task_that_sleeps(project):
    project.file("hooks.py", WAITING + "time.sleep(600)")
    project.config(TASK)
    process = project.spawn("run")
    wait_until((project.dir / "began").exists)
    project.cli("stop")
    assert process.wait(15) == 143
