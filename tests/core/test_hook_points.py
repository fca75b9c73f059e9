import pytest
from cases import CASES, RM_CASE, ids, procedure, statuses, step

import martetl

POINTS = [
    "before_stage",
    "before_reporting",
    "after_reporting",
    "before_signal_helper",
    "after_signal_helper",
    "after_etl",
]


@pytest.fixture
def mart(project):
    project.source.sql(CASES)
    project.file("sql/schema/audit.sql", "CREATE TABLE audit (n serial, what text)")
    return project


def audit(project):
    return [row[0] for row in project.mart.sql("SELECT what FROM mart.audit ORDER BY n")]


def test_all_six_run_in_order_in_every_run_and_see_the_run(mart):
    for point in POINTS:
        procedure(
            mart, point, f"INSERT INTO audit (what) SELECT '{point} ' || run_id || load_type FROM etl_current_run;"
        )
    mart.file("sql/signal_helper/s.sql", "INSERT INTO audit (what) VALUES ('signal')")
    mart.file("sql/post_etl/p.sql", "INSERT INTO audit (what) VALUES ('results')")
    mart.config(RM_CASE + "[hooks]\n" + "".join(f'{point} = "{point}"\n' for point in reversed(POINTS)))
    mart.run(), mart.run()
    expected = []
    for run in ("1INITIAL", "2INCREMENTAL"):
        calls = [f"{point} {run}" for point in POINTS]
        expected += [*calls[:4], "signal", *calls[4:], "results"]
    assert audit(mart) == expected
    assert mart.mart.sql("SELECT DISTINCT hook FROM stage.etl_stage_log WHERE hook IS NOT NULL") == [("before_stage",)]


def test_a_hook_edits_staged_rows_and_reads_the_changes(mart):
    procedure(mart, "shout", "UPDATE stg_rm_case SET name = upper(name);")
    mart.file(
        "sql/procedures/note.sql",
        "CREATE FUNCTION note(x int DEFAULT 1) RETURNS void LANGUAGE sql AS"
        " $$ INSERT INTO audit (what) SELECT etl_change || id FROM chg_rm_case ORDER BY id $$",
    )
    mart.config(RM_CASE + '[hooks]\nPRE_REPORTING_TABLES_POPULATION = "Shout"\nafter_etl = "mart.note()"')
    mart.run()
    mart.source.sql(
        "UPDATE cases SET name = 'x' WHERE id = 1; DELETE FROM cases WHERE id = 2; INSERT INTO cases VALUES (4, 'd')"
    )
    mart.run(), mart.run()
    assert audit(mart) == ["I1", "I2", "I3", "U1", "D2", "I4"]
    assert mart.mart.sql("SELECT name FROM mart.rm_case ORDER BY id") == [("X",), ("C",), ("D",)]


def test_changed_hook_code_reaches_old_rows_even_through_a_call(mart):
    procedure(mart, "outer_one", "CALL inner_one();")
    procedure(mart, "inner_one", "NULL;")
    mart.config(RM_CASE + '[hooks]\nbefore_reporting = "outer_one"')
    mart.run()
    procedure(mart, "inner_one", "DELETE FROM stg_rm_case WHERE id = 2;")
    mart.run()
    assert ids(mart) == [1, 3]


@pytest.mark.parametrize("point", POINTS)
def test_an_error_is_logged_with_code_stack_and_output(mart, point):
    procedure(mart, "deep", "RAISE NOTICE 'about to'; RAISE EXCEPTION 'no good' USING ERRCODE = 'U0001';")
    procedure(mart, "bad", "INSERT INTO audit (what) VALUES ('half'); CALL deep();")
    mart.config(RM_CASE + f'[hooks]\n{point} = "bad"')
    outcome = mart.cli("run", expect=4 if point == "after_etl" else 1)
    assert "no good" in outcome.stderr
    log = "stage.etl_stage_log" if point == "before_stage" else "mart.etl_mart_log"
    (row,) = mart.mart.dicts(f"SELECT * FROM {log} WHERE status = 'FAILED'")
    assert (row["step"], row["hook"], row["error_code"], row["message"]) == ("bad", point, "U0001", "no good")
    assert all(text in row["detail"] for text in ("deep()", "bad()", "about to"))
    assert audit(mart) == []
    assert statuses(mart) == ["POST_ETL_FAILED" if point == "after_etl" else "FAILED"]
    if point == "before_stage":
        assert mart.log()[-1]["step"] == "bad"
    else:
        assert ids(mart) == ([1, 2, 3] if point == "after_etl" else [])


def test_a_missing_procedure_fails_before_any_data_moves(mart):
    procedure(mart, "clean_names", "NULL;")
    mart.config(RM_CASE + '[hooks]\nafter_etl = "clean_name"')
    with pytest.raises(martetl.DatabaseError, match=r"Did you mean clean_names\? Create it.*name another.*remove"):
        mart.run()
    assert [(r["step"], r["hook"]) for r in mart.log() if r["phase"] != "setup"] == [("clean_name", "after_etl")]


def test_a_hook_name_is_never_run_as_sql(mart):
    mart.config(RM_CASE + '[hooks]\nafter_etl = "x(); DROP TABLE audit; --"')
    with pytest.raises(martetl.ConfigError, match="not a procedure's name"):
        mart.run()
    assert audit(mart) == []


def test_ignored_errors_are_undone_and_only_those_named(mart):
    procedure(mart, "flaky", "INSERT INTO audit (what) VALUES ('half'); RAISE 'a Timeout happened';")
    procedure(mart, "fine", "INSERT INTO audit (what) VALUES ('fine');")
    hooks = '[hooks]\nafter_reporting = [{{procedure = "flaky", on_error = "ignore", error_mask = "{}"}},'
    hooks += ' {{procedure = "absent", on_missing = "ignore"}}, "fine"]'
    mart.config(RM_CASE + hooks.format("timeout"))
    result = mart.run()
    assert [step(result, name).status for name in ("flaky", "absent", "fine")] == ["IGNORED", "IGNORED", "SUCCEEDED"]
    mart.config(RM_CASE + hooks.format("deadlock"))
    mart.cli("run", expect=1)
    assert (audit(mart), statuses(mart)) == (["fine"], ["SUCCEEDED_WITH_ERRORS", "FAILED"])


def test_a_deferred_violation_is_its_hooks_error(mart):
    mart.file("sql/schema/once.sql", "CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    procedure(mart, "twice", "INSERT INTO once VALUES (1), (1);")
    procedure(mart, "briefly", "INSERT INTO once VALUES (2), (2); DELETE FROM once;")
    mart.config(RM_CASE + '[hooks]\nafter_reporting = [{procedure = "twice", on_error = "ignore"}, "briefly"]')
    result = mart.run()
    assert (step(result, "twice").error_code, step(result, "briefly").status) == ("23505", "SUCCEEDED")


COMMITS = {
    "commit": ("INSERT INTO audit (what) VALUES ('x'); COMMIT;", None),
    "rollback": ("ROLLBACK; DELETE FROM rm_case;", None),
    "nested": ("CALL inner_one();", None),
    "script commit": ("NULL;", "INSERT INTO audit (what) VALUES ('x'); COMMIT;"),
    "script end": ("NULL;", "INSERT INTO audit (what) VALUES ('x');\nEND;"),
    "script rollback": ("NULL;", "ROLLBACK; DELETE FROM rm_case;"),
    "script block": ("NULL;", "DO $$ BEGIN COMMIT; END $$"),
}


@pytest.mark.parametrize(("body", "script"), COMMITS.values(), ids=COMMITS)
def test_no_step_can_commit(mart, body, script):
    mart.config(RM_CASE)
    mart.run()
    mart.source.sql("INSERT INTO cases VALUES (4, 'd')")
    procedure(mart, "inner_one", "INSERT INTO audit (what) VALUES ('x'); COMMIT;")
    procedure(mart, "culprit", body)
    if script:
        mart.file("sql/reporting/culprit.sql", script)
    mart.config(RM_CASE + '[hooks]\nafter_reporting = {procedure = "culprit", on_error = "ignore"}')
    with pytest.raises(martetl.GuardError, match=r"culprit.*may not COMMIT or ROLLBACK"):
        mart.run()
    assert (ids(mart), audit(mart)) == ([1, 2, 3], [])
    assert {(r["step"], r["status"]) for r in mart.log() if r["phase"] == "reporting"} == {
        ("rm_case", "ROLLED_BACK"),
        ("culprit", "FAILED"),
    }


@pytest.mark.parametrize(
    "ddl",
    [
        "DROP TABLE rm_case",
        "ALTER TABLE rm_case RENAME TO other",
        "ALTER TABLE rm_case RENAME name TO other",
        "ALTER TABLE stg_rm_case DROP name",
        "DROP TABLE etl_publication",
    ],
)
def test_a_hook_may_not_drop_or_rename_martetls_own(mart, ddl):
    procedure(mart, "vandal", f"{ddl};")
    mart.config(RM_CASE + '[hooks]\nafter_reporting = "vandal"')
    with pytest.raises(martetl.GuardError, match=r"vandal.*dropped or renamed"):
        mart.run()
    assert mart.mart.sql("SELECT name FROM mart.rm_case") == []


def test_a_hook_is_told_when_it_blocks_readers(mart):
    procedure(mart, "widen", "ALTER TABLE rm_case ADD IF NOT EXISTS mine int;")
    mart.config(RM_CASE + '[hooks]\nafter_reporting = "widen"')
    assert "keeps readers of rm_case waiting" in step(mart.run(), "widen").message


def test_settings_and_roles_do_not_outlast_a_hook(mart):
    procedure(mart, "meddle", "SET search_path = pg_catalog; SET timezone = 'Asia/Tokyo'; SET ROLE pg_monitor;")
    mart.file(
        "sql/signal_helper/seen.sql",
        "SELECT current_user::text AS who, current_setting('TimeZone') AS zone FROM rm_case",
    )
    mart.config(RM_CASE + '[hooks]\nafter_reporting = "meddle"')
    mart.run()
    assert mart.mart.sql("SELECT DISTINCT * FROM mart.seen") == mart.mart.sql(
        "SELECT current_user::text, current_setting('TimeZone')"
    )


def test_a_hook_cannot_give_away_the_lock(mart):
    procedure(mart, "unlock", "PERFORM pg_advisory_unlock_all();")
    mart.config(RM_CASE + '[hooks]\nafter_reporting = "unlock"')
    with pytest.raises(martetl.GuardError, match="lock"):
        mart.run()
    assert ids(mart) == []


def test_a_procedure_whose_body_needs_a_table_is_installed_once_it_exists(mart):
    mart.file(
        "sql/procedures/tally.sql",
        "CREATE OR REPLACE PROCEDURE tally() BEGIN ATOMIC\n"
        "  INSERT INTO audit (what) SELECT CASE WHEN count(*) > 2 THEN 'many' ELSE 'few' END FROM rm_case;\nEND;",
    )
    mart.config(RM_CASE + '[hooks]\nafter_reporting = "tally"')
    mart.run(), mart.run()
    assert audit(mart) == ["many", "many"]


def test_a_procedure_that_does_not_compile_names_its_file(mart):
    procedure(mart, "broken", "\n\nSELEC 1;")
    mart.config(RM_CASE)
    with pytest.raises(martetl.DatabaseError, match=r"sql/procedures/broken.sql: line 3: syntax error"):
        mart.run()


def test_stage_only_tables_serve_the_users_own_procedures(mart):
    procedure(mart, "fill", "INSERT INTO audit (what) SELECT count(*) FROM stg_rm_case;")
    mart.config(RM_CASE + 'publish = false\n[hooks]\nafter_reporting = "fill"')
    mart.run(), mart.run()
    assert (audit(mart), mart.mart.value("SELECT to_regclass('mart.rm_case')")) == (["3", "3"], None)
