"""A run's context for the commands that only try things. It has no place in the log, and never commits."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn

from martetl.db.backend import Session
from martetl.ledger.records import RunRecord
from martetl.ledger.state import TableState
from martetl.ledger.tables import DEFINITIONS
from martetl.run.context import Context
from martetl.run.control import Control
from martetl.run.definitions import Definitions
from martetl.run.events import Journal
from martetl.run.lock import take_lock
from martetl.run.options import Options
from martetl.run.plan import Plan, make_plan
from martetl.run.runner import expanded
from martetl.run.stamps import lasting

if TYPE_CHECKING:
    from martetl.run.reading import OpenProject


def context_for(opened: "OpenProject", options: Options, session: Session | None = None) -> Context:
    """As the next run would have it."""
    if options.initial is None:
        options = replace(options, initial=not opened.published_at())
    number = max((run.run_id for run in opened.runs(1)), default=0) + 1
    run = RunRecord(number, "INITIAL" if options.initial else "INCREMENTAL", "RUNNING", opened.session.now())
    session = session or opened.session
    return Context(opened.project, options, opened.mart, opened.backend, session, Journal(run, []), Control())


def _never() -> NoReturn:
    raise AssertionError("a sandbox must not commit")


@contextmanager
def sandbox(opened: "OpenProject", options: Options) -> Iterator[Context]:
    """Hold the mart's lock, and a guarded transaction that is rolled back. It has a ledger if DDL can be undone."""
    with closing(opened.backend.connect("publish")) as session:
        take_lock(opened.ledger, session)
        context = context_for(opened, options, session)
        session.commit = _never  # type: ignore[method-assign]
        with (
            context.control.on_signals(),
            context.control.cancelling(context.interrupt),
            context.transaction(guarded=True, end=session.rollback),
        ):
            if opened.backend.transactional_ddl:
                session.create_schemas()
                for name in opened.ledger.missing(session):
                    types = context.work.types(DEFINITIONS[name].columns)
                    session.create_table(opened.ledger.relations[name], types)
            yield context
            context.control.check()


class Stock:
    """What the mart holds of the project's tables. Wildcards are expanded."""

    def __init__(self, context: Context, states: dict[str, TableState]) -> None:
        self.context = context
        context.project = project = expanded(context)
        self.targets = {name: project.table(name).into or name for name in (*project.transfers, *project.selects)}
        relations = {target: context.work.published(target) for target in self.targets.values()}
        found = context.session.tables(relations.values())
        self.tables = {target: found[relation] for target, relation in relations.items() if relation in found}
        self.published = {target for name, target in self.targets.items() if project.table(name).publish}
        gone = {name for name, target in self.targets.items() if target in self.published - self.tables.keys()}
        self.states = {name: state for name, state in states.items() if name in self.targets and name not in gone}

    def definitions(self) -> Definitions:
        """Needs the ledger."""
        names = self.targets.keys()
        return Definitions(self.context, names | self.published, self.tables.keys() | (names - self.published))

    def plan(self, hook_code: str = "", user_code: str | None = None) -> Plan:
        """The two hashes bear only on the reasons for reading in full."""
        context, session = self.context, self.context.session
        relations = {name: context.work.published(self.targets[name]) for name in self.states}
        stamps = session.stamps(set(relations.values()))
        writes = session.outside_writes(set(relations.values())) if relations else {}
        return make_plan(
            context.project,
            context.options,
            self.states,
            hook_code=hook_code,
            stamps={name: lasting(stamps[relation]) for name, relation in relations.items()},
            outside_writes={name: writes[relation] for name, relation in relations.items() if relation in writes},
            user_code=user_code,
        )
