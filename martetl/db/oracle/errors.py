"""The driver's errors as martetl's."""

import re

import oracledb

from martetl.errors import DatabaseError, LockTimeoutError, TransientError

UNAVAILABLE = frozenset({"ORA-00942", "ORA-00904", "ORA-01031", "ORA-41900", "ORA-06550"})
"""What a view, function or package answers when this login may not use it."""

_LOCKED = {"ORA-00054", "ORA-30006", "ORA-04021", "ORA-02049"}
_LOST = {"DPY-1001", "DPY-4011", "DPY-6005", "DPI-1010", "DPI-1080", "ORA-00028", "ORA-01012", "ORA-01033", "ORA-01089"}
_LOST |= {"ORA-02396", "ORA-03113", "ORA-03114", "ORA-03135", "ORA-12170", "ORA-12516", "ORA-12541"}
_REPEATABLE = {"ORA-00060", "ORA-01466", "ORA-01555", "ORA-04068", "ORA-08103", "ORA-08176"}
_ADVICE = {
    "ORA-01555": "The source no longer has the snapshot's undo data; raise UNDO_RETENTION",
    "ORA-01466": "The table was altered or truncated after the snapshot was taken",
    "ORA-01450": "The key is too wide for an index; give its text columns a length in `columns`",
    "ORA-12899": 'Declare a wider type for the column in `columns`, such as "clob"',
    "DPY-3001": "Set `thick = true`",
}
_STACK = re.compile(r"ORA-06512|ORA-04088")


def translated(error: oracledb.Error, statement: str = "") -> DatabaseError:
    """PL/SQL's call stack and the statement become the error's detail."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("Help: ")]
    found = re.search(r"\b(?:ORA|DPY|DPI)-\d{4,5}\b", str(error))
    code = found[0] if found else None
    message = "\n".join(line for line in lines if not _STACK.match(line))
    if code in _ADVICE:
        message += f". {_ADVICE[code]}"
    detail = "\n".join([*filter(_STACK.match, lines), statement]).strip()
    kind = LockTimeoutError if code in _LOCKED else TransientError if code in _LOST | _REPEATABLE else DatabaseError
    return kind(message, code=code, detail=detail)
