from textwrap import dedent

import pytest


class Drop:
    """A project with the table `t`, fed from the folder `in`."""

    def __init__(self, project):
        self.project = project
        self.dir = project.dir / "in"
        self.dir.mkdir()

    def config(self, table="", *, source="", pattern="*"):
        head = f'[sources.drops]\npath = "in"\n{source}\n[tables.t]\nsource = "drops"\nfrom = "{pattern}"\n'
        self.project.config(head + dedent(table))

    def put(self, name, content):
        return self.project.file(f"in/{name}", content)

    def run(self, *args):
        """Run, and return how many rows were read."""
        self.project.cli("run", *args)
        return sum(row["rows_read"] or 0 for row in self.project.log() if row["phase"] == "stage")

    def fails(self, *args, expect=1):
        return self.project.cli("run", *args, expect=expect).stderr

    def rows(self, columns, where="true"):
        return self.project.mart.sql(f"SELECT {columns} FROM mart.t WHERE {where} ORDER BY 1")

    def rejects(self):
        return self.project.mart.dicts("SELECT * FROM mart.etl_reject")

    def listing(self):
        return sorted(path.relative_to(self.dir).as_posix() for path in self.dir.rglob("*") if path.is_file())


@pytest.fixture
def drop(project):
    return Drop(project)


@pytest.fixture
def each(project):
    """Load many samples in one run, each into its own table: {name: (file name, content, settings)}.

    Returns for each name its rows without `etl_file` or, if it failed, the message.
    """

    def load(samples, columns="*"):
        config = ['[sources.drops]\npath = "in"']
        for name, (file, content, settings) in samples.items():
            project.file(f"in/{name}/{file}", content)
            config.append(f'[tables.{name}]\nsource = "drops"\nfrom = "{name}/*"\non_error = "ignore"\n{settings}')
        project.config("\n".join(config))
        project.cli("run")
        results = {row["step"]: row["message"] for row in project.log() if row["status"] == "IGNORED"}
        for name in samples.keys() - results.keys():
            rows = project.mart.dicts(f"SELECT {columns} FROM mart.{name} ORDER BY 1")
            results[name] = [tuple(value for key, value in row.items() if key != "etl_file") for row in rows]
        return results

    return load
