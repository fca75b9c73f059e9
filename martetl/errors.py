"""The errors that martetl raises on purpose. Anything else is a bug and shows its traceback."""

from collections.abc import Iterable

from martetl.secrets import hide


class MartetlError(Exception):
    """Says what failed, where, and what to do next.

    `code` and `detail` go to the log's columns of those names. `step` and `run_id` are set as the error leaves them.
    """

    def __init__(self, message: str, *, code: str | None = None, detail: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.detail = detail
        self.step: str | None = None
        self.run_id: int | None = None

    def __str__(self) -> str:
        return hide(f"{self.step}: {self.message}" if self.step else self.message)


class ConfigError(MartetlError):
    """The project or the command is wrong."""


class LoadError(MartetlError):
    """The data cannot be loaded as it is."""


class DatabaseError(MartetlError):
    """A server refused a statement or a connection. `code` is its SQLSTATE or ORA number."""


class TransientError(DatabaseError):
    """A lost connection, a deadlock or a stale snapshot: the same work may succeed when repeated."""


class LockTimeoutError(DatabaseError):
    """Another session held a lock for longer than `lock_timeout`."""


class GuardError(MartetlError):
    """A user's step broke a rule of the run. No `on_error` setting absorbs this."""


class EscapedCommitError(GuardError):
    """A user's step committed and the database could not prevent it, so no rollback may be claimed."""


class AlreadyRunningError(MartetlError):
    """Another run holds the mart's lock."""


class PostEtlError(MartetlError):
    """The mart was published, but a later step failed."""


class OutcomeUnknownError(MartetlError):
    """The server was lost during the commit and could not be asked what happened."""


class CancelledError(MartetlError):
    """A signal or `martetl stop` ended the run."""

    def __init__(self, message: str = "the run was cancelled", *, signal: int = 2) -> None:
        super().__init__(message)
        self.signal = signal


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the choice nearest to `word`, with a leading space, or nothing."""
    from difflib import get_close_matches

    spelled = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word.lower(), spelled, n=1, cutoff=0.5)
    return f" Did you mean {spelled[nearest[0]]}?" if nearest else ""
