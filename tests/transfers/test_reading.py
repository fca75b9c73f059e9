"""What a transfer reads: tables, queries and cursors, whole or in part."""

import pytest

from martetl.errors import MartetlError

from .looking import assert_as_fresh, counts, ignored, rows, steps, tables

ORDERS = """
CREATE TABLE orders (id int PRIMARY KEY, status text, total numeric, at timestamptz DEFAULT now());
INSERT INTO orders VALUES (1, 'open', 10), (2, 'open', 20), (3, 'done', 30), (4, NULL, 40);
"""


def test_queries_cursors_and_filters_follow_their_source(project, new_database):
    project.source.sql(f"""{ORDERS}
    CREATE FUNCTION opened() RETURNS refcursor LANGUAGE plpgsql AS $$
    DECLARE c refcursor; BEGIN OPEN c FOR SELECT id, total FROM orders WHERE status = 'open'; RETURN c; END $$;
    CREATE PROCEDURE done(INOUT c refcursor) LANGUAGE plpgsql AS $$
    BEGIN OPEN c FOR SELECT id, total FROM orders WHERE status = 'done'; END $$""")
    project.config("""
    [tables.by_query]
    source = "src"
    query = '''SELECT id::text, id % 2 AS odd, 'at :noon' AS s FROM orders WHERE status LIKE 'o%'; -- 5% :no'''
    [tables.by_marked_query]
    source = "src"
    query = "WITH o AS (SELECT * FROM orders WHERE status = 'open') SELECT id, total, at FROM o ORDER BY id"
    key = "id"
    watermark = "at"
    [tables.by_function]
    source = "src"
    cursor = "SELECT opened()"
    key = "id"
    batch_size = 1
    [tables.by_procedure]
    source = "src"
    cursor = "CALL done(NULL)"
    drop = "total"
    [tables.by_where]
    source = "src"
    from = "orders"
    where = "status LIKE 'o%' OR status IS NULL -- not :done"
    drop = "status"
    [tables.by_other_table]
    source = "src"
    from = "orders"
    where = "total > (SELECT avg(total) FROM orders)"
    """)
    project.run()
    assert rows(project, "by_query") == [("1", 1, "at :noon"), ("2", 0, "at :noon")]
    assert rows(project, "by_other_table", "id") == [(3,), (4,)]
    project.source.sql("""UPDATE orders SET status = 'done', at = now() WHERE id = 1;
        INSERT INTO orders VALUES (5, 'open', -70); DELETE FROM orders WHERE id = 4""")
    project.run()
    assert rows(project, "by_function") == [(2, 20), (5, -70)]
    assert rows(project, "by_procedure") == [(1,), (3,)]
    assert rows(project, "by_where", "id") == rows(project, "by_marked_query", "id") == [(2,), (5,)]
    assert rows(project, "by_other_table", "id") == [(1,), (2,), (3,)]
    assert_as_fresh(project, new_database)


def test_a_limited_read_never_deletes(project):
    project.source.sql(f"{ORDERS} CREATE TABLE bag AS SELECT 1 AS n FROM generate_series(1, 3)")
    config = """
    [tables.keyed]
    source = "src"
    from = "orders"
    watermark = "at"
    {0}
    [tables.bag]
    source = "src"
    from = "bag"
    {0}
    """
    project.config(config.format(""))
    project.run()
    project.source.sql("DELETE FROM orders WHERE id = 4; UPDATE orders SET total = 0")
    project.config(config.format("max_rows = 2"))
    project.run(initial=True)
    assert rows(project, "keyed", "id, total") == [(1, 0), (2, 0), (3, 30), (4, 40)]
    assert len(rows(project, "bag")) == 3
    project.config(config.format(""))
    project.run()
    assert rows(project, "keyed", "id, total") == [(1, 0), (2, 0), (3, 0)]
    assert len(rows(project, "bag")) == 3


def test_a_disabled_table_is_left_alone_and_then_catches_up(project):
    project.source.sql(ORDERS)
    config = """
    [tables.a]
    source = "src"
    from = "orders"
    [tables.fed]
    fed_by = "a"
    enabled = {0}
    [tables.b]
    source = "src"
    from = "orders"
    enabled = {0}
    [tables.never]
    source = "src"
    from = "missing"
    enabled = false
    """
    project.file("sql/reporting/total.sql", "SELECT sum(total) FROM b")
    project.config(config.format("true"))
    project.run()
    project.source.sql("DELETE FROM orders WHERE id = 1; UPDATE orders SET total = 0 WHERE id = 2")
    project.config(config.format("false"))
    project.run()
    assert [len(rows(project, name)) for name in ("a", "b", "fed")] == [3, 4, 4]
    project.config(config.format("true"))
    project.run()
    assert rows(project, "a") == rows(project, "b") == rows(project, "fed")
    assert rows(project, "total") == [(70,)]
    assert "never" not in tables(project)


def test_workers_bounds_the_reads_and_after_orders_the_loads(project):
    query = "SELECT clock_timestamp() AS began, pg_sleep(0.1)::text AS nap, clock_timestamp() AS ended"
    sections = (
        f'[tables.t{n}]\nsource = "src"\nquery = "{query}"\nafter = {[f"t{n + 1}"] * (n < 3)}' for n in range(4)
    )
    project.config("\n".join(sections), mart="workers = 2")
    project.run()
    spans = [rows(project, f"t{n}", "began, ended")[0] for n in range(4)]
    assert max(sum(began <= moment < ended for began, ended in spans) for moment, _ in spans) <= 2
    assert [name for name in steps(project, "reporting")] == ["t3", "t2", "t1", "t0"]


def test_an_unpublished_table_is_only_staged(project):
    project.source.sql(ORDERS)
    project.file("sql/schema/mine.sql", "CREATE TABLE mine (id int, run int)")
    project.file("sql/reporting/fill.sql", "INSERT INTO mine SELECT id, run_id FROM stg_raw, etl_current_run")
    project.config("""
    [tables.raw]
    source = "src"
    query = "SELECT * FROM orders"
    where = "id < 3"
    watermark = "total"
    publish = false
    """)
    project.run()
    project.source.sql("UPDATE orders SET total = 25 WHERE id = 2")
    project.run()
    assert tables(project) == ["mine"]
    assert rows(project, "mine") == [(1, 1), (2, 1), (2, 2)]


def test_an_ignored_table_keeps_its_rows_and_its_place(project, new_database):
    project.source.sql(f"{ORDERS} CREATE VIEW shares AS SELECT id, 100 / total AS share, at FROM orders")
    project.config("""
    [tables.at_staging]
    source = "src"
    from = "shares"
    key = "id"
    watermark = "at"
    on_error = "ignore"
    error_mask = "22012"
    [tables.at_loading]
    source = "src"
    from = "orders"
    before_sql = "CREATE TABLE IF NOT EXISTS notes (n bigint); INSERT INTO notes VALUES (1)"
    after_sql = "SELECT 1 / min(total) FROM at_loading"
    on_error = "ignore"
    error_mask = "Division By Zero"
    [tables.fine]
    source = "src"
    from = "orders"
    """)
    project.run()
    project.source.sql("UPDATE orders SET total = id - 1, at = now() WHERE id < 3; DELETE FROM orders WHERE id = 4")
    assert project.run().run.status == "SUCCEEDED_WITH_ERRORS"
    assert set(ignored(project)) == {"at_staging", "at_loading"}
    assert rows(project, "at_loading", "total") == [(10,), (20,), (30,), (40,)]
    assert (len(rows(project, "at_staging")), len(rows(project, "notes")), counts(project, "fine")) == (4, 1, (0, 2, 1))
    project.source.sql("UPDATE orders SET total = 5, at = now() WHERE id = 1")
    project.run()
    project.mart.sql("DELETE FROM mart.notes; INSERT INTO mart.notes VALUES (1)")
    assert_as_fresh(project, new_database)


def test_errors_of_every_step_can_be_ignored_on_a_first_load(project):
    project.source.sql(ORDERS)
    project.mart.sql("CREATE SCHEMA mart; CREATE TABLE mart.narrow (id int PRIMARY KEY)")
    broken = {
        "missing": 'from = "ordres"',
        "bad_query": 'query = "SELECT nothing FROM orders"',
        "bad_where": 'from = "orders"\nwhere = "nothing"',
        "bad_cursor": 'cursor = "SELECT 1"',
        "bad_compute": 'from = "orders"\ncompute = { x = "1 / (id - 1)" }',
        "twice": 'from = "orders"\nkey = "status"\nwhere = "id < 4"',
        "narrow": 'from = "orders"\nnew_columns = "fail"',
    }
    sections = [f'[tables.{name}]\nsource = "src"\non_error = "ignore"\n{text}' for name, text in broken.items()]
    project.config("\n".join([*sections, '[tables.fine]\nsource = "src"\nfrom = "orders"']))
    project.run()
    messages = ignored(project)
    assert set(messages) == set(broken)
    assert "Did you mean orders?" in messages["missing"]
    assert "refcursor" in messages["bad_cursor"]
    assert "status=open" in messages["twice"]
    assert "status, total, at" in messages["narrow"]
    assert len(rows(project, "fine")) == 4


def test_an_error_outside_the_mask_stops_the_run(project):
    project.source.sql(ORDERS)
    project.config("""
    [tables.fine]
    source = "src"
    from = "orders"
    [tables.other]
    source = "src"
    from = "orders"
    after_sql = "SELECT 1 / 0"
    on_error = "ignore"
    error_mask = "timeout"
    """)
    with pytest.raises(MartetlError, match="division by zero"):
        project.run()
    assert rows(project, "fine") == []
