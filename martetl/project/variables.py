"""Environment variables in the config, and the secrets that it holds."""

import os
import re
from typing import Any
from urllib.parse import parse_qsl, quote

from martetl import secrets

_VARIABLE = re.compile(r"(?<!\$)\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_IN_PASSWORD = re.compile(r"[\w+]+://[^:/@]*:[^@/]*")
_PASSWORD = re.compile(r"([\w+]+://[^:/]*:)(.*)(@[^@]*)", re.DOTALL)
_SECRET_NAME = re.compile(r"passw|pwd|secret|token|key$|credential|^sig", re.IGNORECASE)
_KEYWORD_PASSWORD = re.compile(r"password\s*=\s*('(?:[^'\\]|\\.)*'|\S+)")


def expanded(value: Any, place: str, problems: list[str]) -> Any:
    """`value` with each `${NAME}` and `${NAME:-default}` replaced once. Secrets in it are remembered."""
    if isinstance(value, dict):
        return {key: expanded(item, f"{place}.{key}".lstrip("."), problems) for key, item in value.items()}
    if isinstance(value, list):
        return [expanded(item, place, problems) for item in value]
    if not isinstance(value, str):
        return value
    is_url, is_header = place.endswith(("url", ".path")), ".headers." in place

    def replace(match: re.Match[str]) -> str:
        name, default = match.groups()
        text = os.environ.get(name) if default is None else os.environ.get(name) or default
        if text is None:
            problems.append(f"{place}: the environment variable {name} is not set")
            return "unset"
        if _SECRET_NAME.search(name) or is_header:
            secrets.remember(text)
        in_password = is_url and _IN_PASSWORD.fullmatch(value, 0, match.start()) and "@" in value[match.end() :]
        return quote(text, safe="") if in_password else text

    text = _VARIABLE.sub(replace, value)
    setting = place.rpartition(".")[2]
    if place.startswith(("mart.", "sources.", "notifiers.")) and (_SECRET_NAME.search(setting) or is_header):
        secrets.remember(text)
    return safe_url(text.strip()) if is_url else text


def safe_url(url: str) -> str:
    """`url` with its password encoded if it was typed raw, so that no driver can show a part of it as a host."""
    for match in _KEYWORD_PASSWORD.finditer(url if "://" not in url else ""):
        secrets.remember(match[1].strip("'"))
    match_ = _PASSWORD.fullmatch(url)
    if match_ and not re.match(r"\d+[/?]", match_[2]):  # host:port/path@... holds no password
        start, password, rest = match_.groups()
        secrets.remember(password)
        if re.search(r"[@/?#\[\]\s]|%(?![0-9A-Fa-f]{2})", password):
            url = start + quote(password, safe="") + rest
    for name, text in parse_qsl(url.partition("?")[2]):
        if _SECRET_NAME.search(name):
            secrets.remember(text)
    return url
