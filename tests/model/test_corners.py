"""Short histories after which an incremental load could differ from a first load."""

import pytest

ITEMS = '[tables.item]\nsource = "src"\nfrom = "item"\n'
LINES = '[tables.line]\nsource = "src"\nfrom = "line"\nfollows = { table = "item", on = ["code"] }\n'


@pytest.fixture
def shop(project):
    project.source.sql("""
        CREATE TABLE item (code text PRIMARY KEY, v int);
        CREATE TABLE line (code text, v int);
        INSERT INTO item VALUES ('a', 1), ('b', 2), ('c', 3);
        INSERT INTO line SELECT * FROM item""")
    return project


def hook(project, point, body, tables):
    project.file(
        "sql/procedures/edit.sql", f"CREATE OR REPLACE PROCEDURE edit() AS $$ BEGIN {body}; END $$ LANGUAGE plpgsql"
    )
    project.config(f'[hooks]\n{point} = "edit"\n{tables}')


def rows(project, table):
    return project.mart.sql(f"SELECT code, v FROM mart.{table} ORDER BY 1, 2")


@pytest.mark.parametrize("change", ["DELETE FROM item WHERE code = 'a'", "UPDATE item SET v = 9 WHERE code = 'a'"])
def test_a_hook_that_normalises_keys_loses_no_rows(shop, change):
    hook(shop, "before_reporting", "UPDATE stg_item SET code = upper(code)", ITEMS)
    shop.run()
    shop.run()
    shop.source.sql(change)
    shop.run()
    assert rows(shop, "item") == shop.source.sql("SELECT upper(code), v FROM item ORDER BY 1")


def test_children_with_normalised_keys_go_with_their_parent(shop):
    hook(shop, "before_reporting", "UPDATE stg_line SET code = upper(code)", ITEMS + LINES)
    shop.run()
    shop.source.sql("DELETE FROM item WHERE code = 'a'; DELETE FROM line WHERE code = 'a'")
    shop.run()
    assert rows(shop, "line") == [("B", 2), ("C", 3)]


def test_children_go_with_a_parent_that_a_later_hook_had_removed(shop):
    hook(shop, "after_reporting", "DELETE FROM item WHERE v = 1", ITEMS + LINES)
    shop.run()
    shop.source.sql("DELETE FROM item WHERE code = 'a'; DELETE FROM line WHERE code = 'a'")
    shop.run()
    assert rows(shop, "line") == [("b", 2), ("c", 3)]


@pytest.mark.parametrize("point", ["after_reporting", "after_etl"])
def test_what_a_corrected_hook_had_overwritten_comes_back(shop, point):
    hook(shop, point, "UPDATE item SET v = 0 WHERE v > 1", ITEMS)
    shop.run()
    hook(shop, point, "UPDATE item SET v = 0 WHERE v > 2", ITEMS)
    shop.run()
    assert rows(shop, "item") == [("a", 1), ("b", 2), ("c", 0)]


@pytest.mark.parametrize("phase", ["stage", "reporting", "post_etl"])
def test_a_write_by_someone_else_during_a_run_is_repaired_by_the_next(shop, phase):
    shop.file("sql/reporting/pause.sql", "DO $$ BEGIN END $$")
    shop.file("sql/post_etl/rest.sql", "DO $$ BEGIN END $$")
    shop.config(ITEMS)
    shop.run()

    def write(record):
        if getattr(record, "phase", None) == phase:
            shop.mart.sql("UPDATE mart.item SET v = 99 WHERE code = 'a' AND v <> 99")

    shop.run(listeners=[write])
    shop.run()
    assert rows(shop, "item") == [("a", 1), ("b", 2), ("c", 3)]


def test_a_redefined_source_view_is_read_again(shop):
    view = "CREATE OR REPLACE VIEW priced AS SELECT code, v * {} AS v, v AS version FROM item"
    shop.source.sql(view.format(1))
    shop.config('[tables.item]\nsource = "src"\nfrom = "priced"\nkey = "code"\nwatermark = "version"')
    shop.run()
    shop.source.sql(view.format(10))
    shop.run()
    assert rows(shop, "item") == [("a", 10), ("b", 20), ("c", 30)]


def test_a_row_that_someone_deleted_from_a_flagging_table_comes_back(shop):
    shop.config(ITEMS + 'deletes = "flag"')
    shop.run()
    shop.run()
    shop.mart.sql("DELETE FROM mart.item WHERE code = 'a'")
    shop.run()
    assert rows(shop, "item") == [("a", 1), ("b", 2), ("c", 3)]


def test_a_source_column_that_returns_is_filled_again(shop):
    shop.config(ITEMS)
    shop.run()
    shop.source.sql("ALTER TABLE item DROP v")
    shop.run()
    shop.source.sql("ALTER TABLE item ADD v int DEFAULT 7")
    shop.run()
    assert rows(shop, "item") == [("a", 7), ("b", 7), ("c", 7)]


@pytest.mark.parametrize("table", ['from = "item"', 'query = "SELECT * FROM item"\nkey = "code"\nwatermark = "at"'])
def test_another_database_as_the_source_is_read_in_full(shop, cluster, request, table):
    shop.source.sql("ALTER TABLE item ADD at timestamptz DEFAULT now()")
    shop.source.close()
    cluster.sql(f"CREATE DATABASE {shop.source.name}_copy TEMPLATE {shop.source.name}")
    copy = cluster.database(f"{shop.source.name}_copy")
    request.addfinalizer(lambda: cluster.drop(copy))
    shop.source.sql("UPDATE item SET v = 9, at = now() WHERE code = 'a'")
    copy.sql("UPDATE item SET at = now() WHERE code = 'c'")
    for source in (shop.source, copy):
        shop.source = source
        shop.config(f'[tables.item]\nsource = "src"\n{table}')
        shop.run()
    assert rows(shop, "item") == [("a", 1), ("b", 2), ("c", 3)]


def test_a_child_whose_condition_reads_another_table_is_kept_right(shop):
    shop.source.sql("CREATE TABLE wanted AS SELECT 1 AS v")
    shop.config(ITEMS + LINES + 'where = "v IN (SELECT v FROM wanted)"')
    shop.run()
    shop.source.sql("UPDATE wanted SET v = 2")
    shop.run()
    assert rows(shop, "line") == [("b", 2)]


@pytest.mark.parametrize("clock", ["'now'::timestamptz", "timestamp 'now'", "(SELECT at FROM clock)", "timeofday()"])
def test_a_select_that_reads_the_clock_is_computed_again(shop, clock):
    shop.file("sql/schema/clock.sql", "CREATE VIEW clock AS SELECT localtimestamp AS at")
    shop.file("sql/reporting/dated.sql", f"SELECT code, {clock} AS v FROM item")
    shop.config(ITEMS)
    shop.run()
    before = rows(shop, "dated")
    shop.run()
    assert rows(shop, "dated") != before


def test_a_select_that_reads_a_history_table_is_not_one_run_behind(shop):
    shop.file("sql/reporting/versions.sql", "SELECT code, count(*) AS v FROM item_history GROUP BY code")
    shop.config(ITEMS + "history = true")
    outcome = shop.cli("run", expect=None)
    assert "post_etl" in outcome.output if outcome.code else rows(shop, "versions") == [("a", 1), ("b", 1), ("c", 1)]


def test_a_changed_session_setting_reaches_old_rows(shop):
    day = "to_timestamp(v * 86400 - 3600)::date::text"
    shop.file("sql/reporting/dated.sql", f"SELECT code, {day} AS v FROM item")
    for zone in ("UTC", "Asia/Tokyo"):
        shop.config(ITEMS, mart=f'settings = {{ TimeZone = "{zone}" }}')
        shop.run()
    assert rows(shop, "dated")[0] == ("a", "1970-01-02")


def test_a_changed_function_in_compute_reaches_old_rows(shop):
    shop.config(ITEMS + 'compute = { w = "scaled(v)" }')
    for factor in (1, 10):
        shop.file(
            "sql/procedures/scaled.sql", f"CREATE OR REPLACE FUNCTION scaled(v int) RETURNS int RETURN v * {factor}"
        )
        shop.run()
    assert shop.mart.value("SELECT sum(w) FROM mart.item") == 60


def test_an_emptied_history_gets_the_present_rows_again(shop):
    shop.config(ITEMS + "history = true")
    shop.run()
    shop.mart.sql("TRUNCATE mart.item_history")
    shop.source.sql("UPDATE item SET v = 9 WHERE code = 'a'")
    shop.run()
    assert rows(shop, "item_history") == rows(shop, "item")


def test_rows_that_a_changed_policy_shows_arrive(shop, cluster, request):
    reader = f"{shop.source.name}_reader"
    cluster.sql(f"CREATE ROLE {reader}")
    request.addfinalizer(lambda: (shop.source.sql(f"DROP OWNED BY {reader}"), cluster.sql(f"DROP ROLE {reader}")))
    shop.source.sql(f"""GRANT SELECT ON item TO {reader};
        ALTER TABLE item ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON item USING (v = 1)""")
    own = f'[sources.own]\nurl = "{shop.source.url}?options=-crole%3D{reader}"\nrow_security = true\n'
    shop.config(own + ITEMS.replace("src", "own"))
    for policy in ("v = 1", "v = 2", "v > 1"):
        shop.source.sql(f"ALTER POLICY few ON item USING ({policy})")
        shop.run()
        assert rows(shop, "item") == shop.source.sql(f"SELECT * FROM item WHERE {policy} ORDER BY 1")


def test_a_first_row_in_the_null_slice_is_no_false_alarm(shop):
    shop.source.sql("DELETE FROM item")
    shop.file("sql/reporting/counted.sql", "SELECT v, count(*) AS n FROM item GROUP BY v")
    shop.config(ITEMS + '[tables.counted]\nrefresh_by = { v = ["item.v"] }')
    shop.run()
    shop.source.sql("INSERT INTO item VALUES ('a', NULL)")
    [step] = [step for step in shop.run().steps if step.step == "counted"]
    assert (step.rows_inserted, step.message) == (1, None)


def test_an_emptied_table_is_computed_in_full_only_once(shop):
    shop.file("sql/reporting/copied.sql", "SELECT code, v FROM item")
    shop.config(ITEMS)
    shop.run()
    shop.mart.sql("TRUNCATE mart.copied")
    shop.run()
    assert rows(shop, "copied") == rows(shop, "item")
    assert [step.status for step in shop.run().steps if step.step == "copied"] == ["SKIPPED"]
