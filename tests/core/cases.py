"""A small source and the means to ask what a run did with it."""

import shutil

from harness import Project, wait_until

CASES = """
CREATE TABLE cases (id int PRIMARY KEY, name text, updated_at timestamptz DEFAULT now());
INSERT INTO cases VALUES (1, 'a'), (2, 'b'), (3, 'c');
"""
RM_CASE = '[tables.rm_case]\nsource = "src"\nfrom = "cases"\n'
GATE = "PERFORM pg_advisory_xact_lock(42);"


def procedure(project, name, body):
    text = f"CREATE OR REPLACE PROCEDURE {name}() LANGUAGE plpgsql AS $$ BEGIN {body} END $$;"
    project.file(f"sql/procedures/{name}.sql", text)


def step(result, name, phase=None):
    """The last step of that name, by default outside staging and structure."""
    phases = [phase] if phase else ["reporting", "signal_helper", "publish", "post_etl", "after_commit"]
    return [one for one in result.steps if one.step == name and one.phase in phases][-1]


def changes(result, name):
    one = step(result, name)
    return one.rows_inserted, one.rows_updated, one.rows_deleted


def read(result, name):
    return step(result, name, "stage").rows_read


def ids(project, table="rm_case"):
    return [row[0] for row in project.mart.sql(f"SELECT id FROM mart.{table} ORDER BY 1")]


def statuses(project):
    return [row[0] for row in project.mart.sql("SELECT status FROM mart.etl_run ORDER BY run_id")]


def contents(db, table):
    return db.sql(f"SELECT t::text FROM {table} t ORDER BY 1")


def assert_as_fresh(project, *tables):
    """The tables hold what a first load into an empty mart does."""
    fresh = Project(project.dir.with_name("fresh"), project._new_database)
    shutil.copytree(project.dir, fresh.dir, dirs_exist_ok=True)
    config = fresh.dir / "config/martetl.toml"
    config.write_text(config.read_text().replace(project.mart.url, fresh.mart.url))
    fresh.run()
    for table in tables:
        names = [column.name for column in fresh.mart.cursor(f"SELECT * FROM mart.{table} LIMIT 0").description]
        rows = f"""(SELECT {", ".join(f'"{name}"' for name in names)} FROM mart.{table})"""
        assert contents(project.mart, rows) == contents(fresh.mart, rows), table


class Gate:
    """Holds up any statement that runs `GATE` in a database, until it is opened."""

    def __init__(self, db):
        self.db, self.connection = db, db.connect(autocommit=True)
        self.connection.execute("SELECT pg_advisory_lock(42)")

    def waiting(self):
        return self.db.value(
            "SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database"
            " WHERE objid = 42 AND NOT granted AND datname = current_database()"
        )

    def reached(self):
        wait_until(self.waiting)

    def open(self):
        self.connection.execute("SELECT pg_advisory_unlock(42)")
