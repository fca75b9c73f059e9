"""A database that martetl knows only through SQLAlchemy: PostgreSQL, under a name that it does not recognise."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from sqlalchemy.dialects import registry

from martetl.errors import ConfigError

from .looking import counts, ignored, rows, steps, transfers

registry.register("stranger", "sqlalchemy.dialects.postgresql.psycopg", "dialect")


def test_tables_and_queries_are_read_with_the_catalogues_types(project):
    project.source.sql("""
    CREATE TABLE "S%" (code text PRIMARY KEY, n numeric, f float8, at timestamptz, ok boolean, u uuid);
    INSERT INTO "S%" VALUES ('a', 1.10, 0.1, '2020-01-01Z', true, NULL), ('b', 2, 2, '2020-01-02Z', NULL, NULL),
                            ('c', 3, 3, '2020-01-03Z', false, gen_random_uuid());
    CREATE TABLE odd AS SELECT 1 AS id, ARRAY[1] AS list""")
    sections = transfers(
        "other",
        bad_where='from = "odd"\nwhere = "nothing"\non_error = "ignore"',
        odd='from = "odd"\non_error = "ignore"',
        s='from = "public.S%"\nwatermark = "at"\nlookback = "1h"',
        q="""query = '''SELECT code::text, n FROM "S%" WHERE code LIKE 'a%' -- :no'''\nmax_rows = 5\nkey = 'code'""",
    )
    project.config(f'[sources.other]\nurl = "{project.source.url.replace("postgresql:", "stranger:")}"\n{sections}')
    project.run()
    assert set(ignored(project)) == {"bad_where", "odd"}
    assert "row 1 (id=1), column list" in ignored(project)["odd"]
    assert rows(project, "s")[0] == ("a", Decimal("1.10"), 0.1, datetime(2020, 1, 1, tzinfo=UTC), True, None)
    assert rows(project, "q") == [("a", Decimal("1.10"))]
    project.source.sql(
        r"""DELETE FROM "S%" WHERE code = 'b'; INSERT INTO "S%" (code, at) VALUES ('5%\''', '2019-01-01')"""
    )
    project.run()
    assert (counts(project, "s"), steps(project, "stage")["s"]["rows_read"]) == ((1, 0, 1), 2)


def test_a_missing_dialect_is_named(project):
    project.config('[sources.other]\nurl = "nosuch:///x"\n' + transfers("other", t='from = "t"'))
    with pytest.raises(ConfigError, match=r"sources.other.url: install .*nosuch"):
        project.run()
