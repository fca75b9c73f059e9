"""Steps that come after a run has its final status. They are logged, and their errors change nothing."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime

from martetl.errors import MartetlError
from martetl.ledger import log
from martetl.ledger.records import RunRecord, StepRecord
from martetl.run.context import Context
from martetl.run.control import Control
from martetl.run.events import Journal
from martetl.secrets import hide


class Epilogue:
    """`context` is that of the last attempt; without one, the mart was never reached."""

    def __init__(self, context: Context | None, control: Control) -> None:
        self._context, self._control = context, control
        self._journal = context.journal if context else Journal(RunRecord(0, "", "FAILED", datetime.now(UTC)), [])
        self._journal.listeners.clear()
        self._first = len(self._journal.steps)

    @contextmanager
    def step(self, phase: str, name: str) -> Iterator[StepRecord]:
        """A signal ends only this step."""
        step = self._journal.start(phase, name)
        try:
            with self._control.interruptible():
                yield step
        except Exception as error:
            self._journal.fail(step, error, ignored=True)
            logging.getLogger("martetl").warning("warning: %s failed: %s", name, hide(step.message or ""))
        else:
            self._journal.finish(step, "SUCCEEDED")

    def close(self) -> None:
        if self._context and (steps := self._journal.steps[self._first :]):
            with suppress(MartetlError), closing(self._context.backend.connect("work")) as session:
                log.write(self._context.ledger, session, [], steps)
