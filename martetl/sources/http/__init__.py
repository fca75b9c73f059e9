"""Tables from an HTTP service."""

from martetl.sources.http.reader import HttpReader

__all__ = ["HttpReader"]
