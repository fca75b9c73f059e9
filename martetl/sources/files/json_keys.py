"""Finds a key that a JSON object has twice. Parsers and databases keep its last value and drop the others."""

import json
from typing import Any


class _RepeatedError(Exception):
    pass


def _problem(key: str) -> str:
    return f"has the key {key!r} twice in one object"


def _unique(pairs: list[tuple[str, Any]]) -> None:
    seen = set()
    for key, _ in pairs:
        if key in seen:
            raise _RepeatedError(_problem(key))
        seen.add(key)


_decode = json.JSONDecoder(object_pairs_hook=_unique, parse_int=len, parse_float=len).decode


def repeated_in_text(text: str) -> str | None:
    """What is wrong with valid JSON text, if anything."""
    try:
        _decode(text)
    except _RepeatedError as error:
        return str(error)
    return None


class Watch:
    """For a parser that builds its objects as `object_type`, and may be some records ahead of its caller."""

    def __init__(self) -> None:
        found: dict[int, tuple[object, str]] = {}  # holds each object, so that no other gets its id

        class Object(dict[str, Any]):
            __slots__ = ()

            def __setitem__(self, key: str, value: Any) -> None:
                if key in self:
                    found[id(self)] = self, _problem(key)
                else:
                    self.setdefault(key, value)

        self.object_type = Object
        self._found = found

    def repeated_in(self, value: Any) -> str | None:
        if not self._found or not isinstance(value, dict | list):
            return None
        problems = [self.repeated_in(item) for item in (value.values() if isinstance(value, dict) else value)]
        return self._found.pop(id(value), (None, None))[1] or next(filter(None, problems), None)
