"""Sessions for work that goes on side by side."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from martetl.db.backend import Backend, Session
from martetl.errors import CancelledError, DatabaseError


class SessionPool:
    """Lends as many sessions as are asked for. Heavy work also takes one of `slots`, which bounds it."""

    def __init__(self, backend: Backend, workers: int) -> None:
        self.backend, self.workers = backend, workers
        self.slots = threading.BoundedSemaphore(workers)
        self.cancelled = False
        self._idle: list[Session] = []
        self._all: list[Session] = []

    @contextmanager
    def borrow(self) -> Iterator[Session]:
        if self.cancelled:
            raise CancelledError
        try:
            session = self._idle.pop()
        except IndexError:
            self._all.append(session := self.backend.connect("work"))
        try:
            yield session
        except BaseException:
            with suppress(DatabaseError):
                session.close()
            self._all.remove(session)
            raise
        self._idle.append(session)

    def cancel(self) -> None:
        self.cancelled = True
        for session in list(self._all):
            session.interrupted = True
            session.cancel()

    def close(self) -> None:
        for session in self._all:
            with suppress(DatabaseError):
                session.close()
