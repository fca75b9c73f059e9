"""Puts the content, the style and the script into one file."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from string import Template

import msgspec

from martetl.report.content import Content

_SCRIPTS = ("elements.js", "history.js", "timeline.js", "graph.js", "run.js", "main.js")


def _asset(name: str) -> str:
    return (files("martetl.report") / "assets" / name).read_text(encoding="utf-8")


def _allowed(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


def render(content: Content) -> str:
    """Users' text reaches the page only as JSON, and the page may load nothing and run no script but its own."""
    style, script = _asset("style.css"), "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    return Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; base-uri 'none'; style-src {_allowed(style)}; script-src {_allowed(script)}",
        style=style,
        script=script,
        content=msgspec.json.encode(content).decode().replace("<", "\\u003c"),
    )
