"""Reads what runs have logged."""

from dataclasses import dataclass
from functools import cached_property

from martetl.db.backend import Backend, Session
from martetl.errors import ConfigError
from martetl.ledger import log, state
from martetl.ledger.records import RunRecord, StepRecord
from martetl.ledger.state import TableState
from martetl.ledger.tables import Ledger
from martetl.project.model import Mart
from martetl.project.project import Project


@dataclass
class OpenProject:
    project: Project
    mart: Mart
    backend: Backend
    session: Session

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.backend)

    @cached_property
    def has_ledger(self) -> bool:
        return not self.ledger.missing(self.session)

    def runs(self, limit: int = 10, where: str = "1 = 1") -> list[RunRecord]:
        """The newest first. A run whose process is gone is shown as the next run will record it."""
        runs = log.runs(self.ledger, self.session, where, limit) if self.has_ledger else []
        if any(run.status == "RUNNING" for run in runs) and not self.session.is_locked():
            runs = log.runs(self.ledger, self.session, where, limit)  # it may have ended well just now
            for run in (run for run in runs if run.status == "RUNNING"):
                log.settle(self.ledger, self.session, run)
        return runs

    def run(self, run_id: int | None = None) -> RunRecord:
        """That run, or the newest."""
        for run in self.runs(1, "1 = 1" if run_id is None else f"run_id = {int(run_id)}"):
            return run
        raise ConfigError("there has been no run yet" if run_id is None else f"there is no run {run_id}")

    def steps(self, run: RunRecord) -> list[StepRecord]:
        """With their statistics."""
        steps = log.steps(self.ledger, self.session, f"run_id = {run.run_id}")
        if run.status != "RUNNING" and not run.finished_at:
            steps = log.settle(self.ledger, self.session, run)
        figures = log.statistics(self.ledger, self.session, run.run_id)
        for step in steps:
            step.statistics = figures.get(step.log_id, {})
        return steps

    def tables(self) -> dict[str, TableState]:
        return state.load(self.ledger, self.session, "etl_table", TableState) if self.has_ledger else {}
