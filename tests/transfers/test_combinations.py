"""Settings that meet in one project."""

from .looking import assert_as_fresh, counts, ignored, rows, steps, tables, transfers

ITEMS = """CREATE TABLE items (id int PRIMARY KEY, kind text, n int, at timestamptz DEFAULT now());
INSERT INTO items VALUES (1, 'a', 1), (2, 'a', 2), (3, 'b', 3);"""


def test_tables_that_share_a_read_or_a_table_catch_up_after_an_ignored_error(project, new_database):
    project.source.sql(f"{ITEMS} CREATE TABLE parts AS SELECT id, n FROM items")
    fussy = 'on_error = "ignore"\nafter_sql = "SELECT 1 / min(n) FROM {}"\n'
    project.config(
        transfers(
            feeder='from = "items"\nwatermark = "at"',
            fussy_feeder=f'from = "items"\n{fussy.format("fussy_feeder")}',
            parts='from = "parts"\nfollows = { table = "fussy_feeder", on = "id" }',
            east='from = "items"\ninto = "both_sides"\nwhere = "kind = \'b\'"',
            west=f'from = "items"\ninto = "both_sides"\n{fussy.format("both_sides")}',
        )
        + f'[tables.fussy_fed]\nfed_by = "feeder"\n{fussy.format("fussy_fed")}'
        + '[tables.fed]\nfed_by = "fussy_feeder"\n'
    )
    project.run()
    project.source.sql("""UPDATE items SET n = id - 1, at = now() WHERE id < 3; DELETE FROM items WHERE id = 3;
        DELETE FROM parts WHERE id = 3""")
    project.run()
    assert set(ignored(project)) == {"fussy_feeder", "west", "fussy_fed"}
    assert rows(project, "feeder", "n") == [(0,), (1,)]
    project.source.sql("""UPDATE items SET n = 5, at = now() WHERE id = 1""")
    project.run()
    assert_as_fresh(project, new_database)


def test_a_table_fed_from_a_table_that_keeps_other_rows_is_still_a_mirror(project):
    project.source.sql(ITEMS)
    feeders = {"keeps": 'deletes = "ignore"', "flags": 'deletes = "flag"', "adds": 'action = "insert"'}
    feeders |= {"own": 'statement = "SELECT 1"', "staged": "publish = false"}
    project.config(
        transfers(**{name: f'from = "items"\nwatermark = "at"\n{text}' for name, text in feeders.items()})
        + "".join(f'[tables.from_{name}]\nfed_by = "{name}"\n' for name in feeders)
    )
    project.run()
    for change in ("DELETE FROM items WHERE id = 1", "INSERT INTO items VALUES (1, 'z', 9, '2001-01-01')"):
        project.source.sql(change)
        project.run()
        expected = project.source.sql("SELECT * FROM items ORDER BY 1")
        assert [name for name in feeders if rows(project, f"from_{name}") != expected] == []


def test_a_large_first_load_is_mapped_like_a_small_one(project):
    project.source.sql("CREATE TABLE s AS SELECT i AS id, i % 3 AS n FROM generate_series(1, 50000) i")
    project.source.sql("ALTER TABLE s ADD PRIMARY KEY (id)")
    project.config(
        transfers(t='from = "s"\nrename = { id = "k" }\nindexes = "n"\nafter_sql = "SELECT count(*) FROM chg_t"')
        + '[tables.last]\nfed_by = "t"\nkey = "n"\nlatest_by = "id"\n'
    )
    project.run()
    project.source.sql("DELETE FROM s WHERE id = 50000")
    project.run()
    assert counts(project, "t") == (0, 0, 1)
    assert rows(project, "last") == [(49997, 2), (49998, 0), (49999, 1)]


def test_matches_of_a_wildcard_share_a_table_and_every_command_knows_them(project):
    project.source.sql("""CREATE TABLE sales_2025 (id int PRIMARY KEY); CREATE TABLE sales_2026 (id int PRIMARY KEY);
        INSERT INTO sales_2025 VALUES (1); INSERT INTO sales_2026 VALUES (1), (2)""")
    project.file("sql/reporting/total.sql", "SELECT count(*) FROM sales")
    project.config('[tables."in_*"]\nsource = "src"\nfrom = "public.sales_20??"\ninto = "sales"')
    project.cli("check")
    assert "in_sales_2026" in project.cli("plan").stdout
    project.run()
    project.source.sql("DELETE FROM sales_2026 WHERE id = 1")
    assert "sales" in project.cli("verify", expect=1).output
    project.run(select="in_sales_2026")
    assert "in_sales_2025" not in steps(project, "stage")
    assert rows(project, "sales", "id, etl_source") == [(1, "in_sales_2025"), (2, "in_sales_2026")]
    assert (tables(project), rows(project, "total")) == (["sales", "total"], [(2,)])
    assert "in_*" not in project.cli("status").stdout


def test_sources_share_a_table_whose_key_the_user_declared(project):
    project.source.sql(ITEMS)
    project.file("sql/schema/mine.sql", "CREATE TABLE mine (id int PRIMARY KEY, n int)")
    halves = {
        kind: f"""from = "items"\ninto = "mine"\nselect = ["id", "n"]\nwhere = "kind = '{kind}'" """ for kind in "ab"
    }
    project.config(transfers(**halves))
    project.run()
    project.source.sql("UPDATE items SET kind = 'b' WHERE id = 1")
    project.run()
    assert rows(project, "mine", "id, etl_source") == [(1, "b"), (2, "a"), (3, "b")]
