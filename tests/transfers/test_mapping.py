"""From a source's columns and rows to a table's."""

from datetime import date
from decimal import Decimal

from .looking import assert_as_fresh, counts, ignored, rows, steps, types

PEOPLE = """
CREATE TABLE people (id int PRIMARY KEY, "First Name" text, last text, born text, secret text, kind text);
INSERT INTO people VALUES (1, 'Ann', 'Lee', '1990-01-02', 'x', 'staff'), (2, 'Bo', 'Ek', NULL, 'y', 'guest'),
                          (3, 'Cy', 'Oz', '2000-03-04', 'z', 'staff');
"""


def test_columns_are_chosen_renamed_typed_and_computed(project, new_database):
    project.source.sql(PEOPLE)
    config = """
    [tables.chosen]
    source = "src"
    from = "people"
    select = ["id", "First Name", "born"]
    rename = { id = "person_id", "First Name" = "first" }
    columns = { born = "date" }
    compute = { full = '''"First Name" || ' ' || LAST || '@' -- 100% :x''' }
    [tables.swapped]
    source = "src"
    from = "people"
    drop = ["secret", "born", "kind"]
    rename = { "First Name" = "last", last = "First Name" }
    [tables.overwritten]
    source = "src"
    from = "people"
    select = ["id", "last"]
    compute = { id = "id * 10", last = "upper(last)" }
    [tables.computed_key]
    source = "src"
    from = "people"
    select = "kind"
    compute = { code = "lower(last)" }
    key = "code"
    """
    project.config(config)
    project.run()
    assert types(project, "chosen") == {"person_id": "integer", "first": "text", "born": "date", "full": "text"}
    assert rows(project, "chosen")[0] == (1, "Ann", date(1990, 1, 2), "Ann Lee@")
    assert rows(project, "swapped", 'last, "First Name"')[0] == ("Ann", "Lee")
    project.source.sql("UPDATE people SET last = 'Li' WHERE id = 1; DELETE FROM people WHERE id = 2")
    project.run()
    assert counts(project, "chosen") == (0, 1, 1)
    assert rows(project, "overwritten") == [(10, "LI"), (30, "OZ")]
    assert rows(project, "computed_key") == [("staff", "li"), ("staff", "oz")]
    project.config(config.replace("'@'", "'!'").replace("lower(last)", "length(last) * id"))
    project.run()
    project.run()  # a column takes its new type once the values of the old one are gone
    assert_as_fresh(project, new_database)


def test_compute_sees_a_column_in_the_type_that_it_was_given(project):
    project.source.sql(PEOPLE)
    project.config("""
    [tables.p]
    source = "src"
    from = "people"
    columns = { born = "date" }
    compute = { next_day = "born + 1" }
    """)
    project.run()
    assert rows(project, "p", "next_day")[0] == (date(1990, 1, 3),)


def test_a_mistake_in_the_mapping_is_named(project):
    project.source.sql(f"{PEOPLE} CREATE TABLE bag AS SELECT 1 AS item_id, 1.25 AS price")
    mistakes = {
        'select = ["id", "lats"]': "select: the source has no column lats. Did you mean last?",
        'select = ["lats"]': "select: the source has no column lats. Did you mean last?",
        'drop = "secrte"': "Did you mean secret?",
        'rename = { last = "kind" }': "two columns would be named kind",
        'columns = { last = "integer" }': "last",
        'compute = { x = "lats" }': "lats",
        'from = "bag"\ncolumns = { price = "numeric(3,1)" }': "price=1.25",
        'from = "bag"\nwatermark = "price"': 'perhaps to ["item_id"]',
    }
    sections = (text if "from" in text else f'from = "people"\n{text}' for text in mistakes)
    project.config(
        "".join(f'[tables.t{n}]\nsource = "src"\non_error = "ignore"\n{s}\n' for n, s in enumerate(sections))
    )
    project.run()
    messages = ignored(project)
    for number, expected in enumerate(mistakes.values()):
        assert expected in messages[f"t{number}"]


def test_one_read_feeds_several_tables(project, new_database):
    project.source.sql(PEOPLE)
    project.config("""
    [tables.everyone]
    source = "src"
    from = "people"
    select = ["id", "last"]
    [tables.staff]
    fed_by = "everyone"
    where = "kind = 'staff'"
    drop = "secret"
    [tables.initials]
    fed_by = "everyone"
    select = "id"
    compute = { letter = "left(last, 1)" }
    [tables.other_read]
    source = "src"
    from = "people"
    [tables.kinds]
    fed_by = "other_read"
    select = "kind"
    [tables.newest]
    fed_by = "other_read"
    key = "kind"
    latest_by = "id"
    """)
    project.run()
    assert steps(project, "stage")["staff"]["message"] == "fed by everyone"
    project.source.sql("UPDATE people SET kind = CASE id WHEN 1 THEN 'guest' ELSE 'staff' END WHERE id < 3")
    project.run()
    assert rows(project, "staff", "id") == [(2,), (3,)]
    project.source.sql("DELETE FROM people WHERE id = 3")
    project.run()
    assert rows(project, "newest", "id") == [(1,), (2,)]
    assert_as_fresh(project, new_database)


def test_several_sources_share_one_table(project, new_database):
    other = new_database()
    project.source.sql("CREATE TABLE s (id int PRIMARY KEY, n int); INSERT INTO s VALUES (1, 1), (2, 2)")
    other.sql("CREATE TABLE s (id bigint PRIMARY KEY, n numeric, note text); INSERT INTO s VALUES (1, 0.5, 'x')")
    east = '[tables.sales]\nsource = "src"\nfrom = "s"\n'
    project.config(east)
    project.run()
    project.config(f"""{east}
    [sources.other]
    url = "{other.url}"
    [tables.west]
    source = "other"
    from = "s"
    into = "sales"
    [tables.bag_a]
    source = "src"
    query = "SELECT n > 0 AS up FROM s"
    into = "bag"
    [tables.bag_b]
    source = "other"
    query = "SELECT n > 0 AS up FROM s"
    into = "bag"
    """)
    project.run()
    columns = "etl_source, id, n, note"
    assert rows(project, "sales", columns) == [("sales", 1, 1, None), ("sales", 2, 2, None), ("west", 1, 0.5, "x")]
    project.source.sql("DELETE FROM s WHERE id = 1")
    other.sql("INSERT INTO s VALUES (5000000000, 7, NULL)")
    project.run()
    expected = [("sales", 2, 2, None), ("west", 1, Decimal("0.5"), "x"), ("west", 5000000000, 7, None)]
    assert rows(project, "sales", columns) == expected
    assert rows(project, "bag", "etl_source") == [("bag_a",), ("bag_b",), ("bag_b",)]


def test_each_action(project):
    project.source.sql("""CREATE TABLE feed (id int PRIMARY KEY, v text, op text);
        INSERT INTO feed VALUES (1, 'new', 'U'), (2, 'new', 'D'), (3, 'new', 'I'), (4, 'new', NULL), (5, 'new', 'U')""")
    actions = {f"only_{action}": f'"{action}"' for action in ("insert", "update", "delete")}
    actions["per_row"] = """{ delete = "op = 'D'", insert = "op = 'I'", update = "op = 'U'" }"""
    project.mart.sql("CREATE SCHEMA mart")
    for name in actions:
        project.mart.sql(f"""CREATE TABLE mart.{name} (id int PRIMARY KEY, v text);
            INSERT INTO mart.{name} VALUES (1, 'old'), (2, 'old'), (3, 'old'), (9, 'old')""")
    sections = (f'[tables.{n}]\nsource = "src"\nfrom = "feed"\ndrop = "op"\naction = {a}' for n, a in actions.items())
    project.config("\n".join(sections))
    project.run()
    old = {1: "old", 2: "old", 3: "old", 9: "old"}
    assert dict(rows(project, "only_insert")) == old | {4: "new", 5: "new"}
    assert dict(rows(project, "only_update")) == old | {1: "new", 2: "new", 3: "new"}
    assert dict(rows(project, "only_delete")) == {9: "old"}
    assert dict(rows(project, "per_row")) == {1: "new", 3: "old", 4: "new", 9: "old"}
    project.source.sql("""DELETE FROM feed WHERE id = 1; UPDATE feed SET op = 'D', v = 'x' WHERE id = 4;
        INSERT INTO feed VALUES (9, 'y', 'U')""")
    project.run()
    assert dict(rows(project, "only_insert")) == old | {4: "new", 5: "new"}
    assert dict(rows(project, "only_update")) == {1: "new", 2: "new", 3: "new", 9: "y"}
    assert dict(rows(project, "only_delete")) == {}
    assert dict(rows(project, "per_row")) == {1: "new", 3: "old", 9: "y"}


def test_a_change_feed_applies_each_keys_last_event(project):
    project.source.sql("""CREATE TABLE events (seq serial PRIMARY KEY, id int, v text, op text);
        INSERT INTO events (id, v, op) VALUES (1, 'a', 'I'), (2, 'b', 'I'), (1, 'c', 'U'), (2, NULL, 'D')""")
    project.config("""
    [tables.now]
    source = "src"
    from = "events"
    key = "id"
    latest_by = "seq"
    watermark = "seq"
    action = { delete = "op = 'D'" }
    drop = "op"
    """)
    project.run()
    assert rows(project, "now", "id, v") == [(1, "c")]
    project.source.sql("INSERT INTO events (id, v, op) VALUES (1, NULL, 'D'), (2, 'd', 'I')")
    project.run()
    assert rows(project, "now", "id, v") == [(2, "d")]


def test_the_users_statement_loads_the_table(project):
    project.source.sql(PEOPLE)
    project.file("sql/schema/tally.sql", "CREATE TABLE tally (kind text PRIMARY KEY, n bigint)")
    project.config("""
    [tables.tally]
    source = "src"
    from = "people"
    statement = '''
      INSERT INTO tally SELECT kind, count(*) FROM stg_tally WHERE kind LIKE '%' GROUP BY 1
      ON CONFLICT (kind) DO UPDATE SET n = excluded.n'''
    """)
    project.file("sql/reporting/most.sql", "SELECT max(n) FROM tally")
    project.run()
    project.source.sql("INSERT INTO people (id, kind) VALUES (4, 'staff')")
    project.run()
    assert rows(project, "tally") == [("guest", 1), ("staff", 3)]
    assert rows(project, "most") == [(3,)]
    assert counts(project, "tally") == (0, 2, 0)


def test_where_a_key_comes_from(project):
    project.source.sql("""
    CREATE TABLE pk (a int, b int, c int UNIQUE, PRIMARY KEY (b, a));
    CREATE TABLE uniq (a int NOT NULL UNIQUE, b int);
    CREATE TABLE nullable (a int UNIQUE, id int);
    INSERT INTO pk VALUES (1, 2, 3); INSERT INTO uniq VALUES (1, 2);
    INSERT INTO nullable VALUES (NULL, 1), (NULL, 1)""")
    project.mart.sql("""CREATE SCHEMA mart; CREATE TABLE mart.users_own (a int, b int, c int PRIMARY KEY);
        CREATE TABLE mart.users_nullable (a int UNIQUE, id int)""")
    origins = {"pk": "pk", "uniq": "uniq", "nullable": "nullable", "users_own": "pk", "users_nullable": "nullable"}
    sections = [f'[tables.{name}]\nsource = "src"\nfrom = "{origin}"' for name, origin in origins.items()]
    project.config("\n".join([*sections, '[tables.given]\nsource = "src"\nfrom = "pk"\nkey = "a"']))
    project.run()
    project.source.sql("UPDATE pk SET b = 5; UPDATE uniq SET b = 5; INSERT INTO nullable VALUES (NULL, 1)")
    project.run()
    changes = {name: counts(project, name) for name in (*origins, "given")}
    assert changes == dict.fromkeys(("uniq", "users_own", "given"), (0, 1, 0)) | {
        "pk": (1, 0, 1),
        "nullable": (1, 0, 0),
        "users_nullable": (1, 0, 0),
    }


def test_latest_by_picks_the_winner_and_the_runner_up_returns(project):
    project.source.sql("""CREATE TABLE v (id int, version int, s text);
        INSERT INTO v VALUES (1, 1, 'a'), (1, 2, 'b'), (1, NULL, 'c'), (2, 1, 'd'), (2, 1, 'd')""")
    project.config('[tables.v]\nsource = "src"\nfrom = "v"\nkey = "id"\nlatest_by = "version"\non_error = "ignore"')
    project.run()
    assert rows(project, "v") == [(1, 2, "b"), (2, 1, "d")]
    project.source.sql("DELETE FROM v WHERE version = 2")
    project.run()
    assert rows(project, "v") == [(1, 1, "a"), (2, 1, "d")]
    project.source.sql("INSERT INTO v VALUES (2, 1, 'tie')")
    project.run()
    assert "id=2" in ignored(project)["v"]
    assert "Set `latest_by`" not in ignored(project)["v"]
