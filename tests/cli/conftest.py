import pytest

HOOK = "CREATE OR REPLACE PROCEDURE {name}() LANGUAGE plpgsql AS $$ BEGIN {body} END $$"


@pytest.fixture
def shop(project):
    """A project that has not run: one transfer and one SELECT. `shop.hook(point, body)` gives it a hook."""
    project.source.sql(
        "CREATE TABLE item (id int PRIMARY KEY, name text, price numeric, updated_at timestamptz DEFAULT now());"
        "INSERT INTO item VALUES (1, 'pen', 1.50), (2, 'ink', 7), (3, 'pad', 3)"
    )
    project.file("sql/reporting/total.sql", "SELECT count(*) AS items, sum(price) AS price FROM item")

    def configure(text="", **more):
        project.config(f'[tables.item]\nsource = "src"\nfrom = "item"\n{text}', **more)

    def hook(point, body, name="my_hook"):
        project.file(f"sql/procedures/{name}.sql", HOOK.format(name=name, body=body))
        project.cli("hooks", "set", point, name)

    configure()
    project.configure, project.hook = configure, hook
    return project
