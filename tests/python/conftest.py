"""A project with a small source table `cases`, and hooks that tell the test what was called."""

import sys
from textwrap import dedent
from types import SimpleNamespace

import pytest

CASES = '[tables.cases]\nsource = "src"\nfrom = "cases"\npython = "hooks:Hooks"\n'

TRACED = """
class Traced(martetl.Transfer):
    def on_job_start(self): calls.append("job_start")
    def on_starting(self): calls.append("starting")
    def on_reader_initializing(self): calls.append("reader")
    def on_writer_initializing(self): calls.append("writer")
    def on_reading_record(self, r): calls.append(f"reading {r['id']}")
    def on_skipped_record(self, r): calls.append(f"skipped {r['id']} {r.skip_reason} {r.from_reader}")
    def on_writing_record(self, r): calls.append(f"writing {r['id']} {r.table}" + " (skipped)" * r.skipped)
    def on_written_record(self, r): calls.append(f"written {r['id']} {r.table}")
    def on_record_done(self, r): calls.append(f"done {r['id']}")
    def on_closing(self): calls.append("closing")
    def on_completed(self): calls.append("completed")
    def on_job_end(self, error): calls.append(f"job_end {type(error).__name__ if error else None}")
"""


@pytest.fixture
def calls(monkeypatch):
    """The list that hooks know as `calls`."""
    monkeypatch.setitem(sys.modules, "probe", SimpleNamespace(calls=[]))
    return sys.modules["probe"].calls


@pytest.fixture
def hooks(project, calls):
    """Writes hooks.py. The code's first line is the file's line 4."""

    def write(code):
        head = "import martetl, datetime, decimal, time\nfrom probe import calls\n"
        project.file(
            "hooks.py", head + ("from traced import Traced\n" if "Traced" in code else "\n") + dedent(code).lstrip("\n")
        )
        project.file("traced.py", head + TRACED)

    return write


@pytest.fixture
def cases(project):
    project.source.sql(
        "CREATE TABLE cases (id int PRIMARY KEY, name text); INSERT INTO cases VALUES (1, 'a'), (2, 'b')"
    )
    project.config(CASES)
    return project


def rows(project, table="cases", columns="*"):
    return project.mart.sql(f"SELECT {columns} FROM mart.{table} ORDER BY 1")


def staged(result, name="cases"):
    return [step for step in result.steps if step.phase == "stage" and step.step == name][-1]


KILL_ONCE = """
CREATE SEQUENCE public.tries;
CREATE PROCEDURE public.lose_connection() LANGUAGE plpgsql AS $$ BEGIN
  IF nextval('public.tries') = 1 THEN PERFORM pg_terminate_backend(pg_backend_pid()); END IF;
END $$"""
