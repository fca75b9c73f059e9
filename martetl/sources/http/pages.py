"""Follows a JSON service's pages to the last. A table mirrors the service, so stopping early must be an error."""

from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path

import httpx

from martetl.project.file_settings import Paging
from martetl.project.model import Table
from martetl.sources.files import json_document
from martetl.sources.files.document import BadRow, Document, column_name
from martetl.sources.files.values import as_text, encode_json
from martetl.sources.http.client import Client, shown

_MORE = {
    "next",
    "nextpage",
    "nexturl",
    "nextlink",
    "nextcursor",
    "nextpagetoken",
    "odatanextlink",
    "hasmore",
    "hasnext",
}


def records(client: Client, url: httpx.URL, table: Table, scratch: Path) -> Iterator[bytes]:
    """Every record of every page, as a line of JSON."""
    paging = table.paging
    count = None
    if paging and paging.param and not paging.next:
        count = int(paging.counts == "pages") if paging.start is None else paging.start
        url = url.copy_set_param(paging.param, count)
    asked, before = {url}, b""
    while True:
        response = client.download(url, scratch)
        page = Document(scratch, shown(url) + (f", page {len(asked)}" if len(asked) > 1 else ""), table, from_http=True)
        rows, digest = 0, sha256()
        for number, record, _ in json_document.records(page) if response.status_code != 204 else ():
            if isinstance(record, BadRow):
                raise page.error(record.reason, f"record {number}")
            line = encode_json(record) + b"\n"
            digest.update(line)
            rows += 1
            yield line
        if rows and digest.digest() == before:
            raise page.error("the service sent the same page again; check `paging`")
        before = digest.digest()
        if response.status_code == 204 or (count is not None and not rows):
            return
        if paging and paging.param and count is not None:
            count += 1 if paging.counts == "pages" else rows
            url = url.copy_set_param(paging.param, count)
        elif following := _following(page, url, response, paging):
            url = following
        else:
            return
        if url in asked:
            if not rows:  # some services end by repeating the last token
                return
            raise page.error("the next page is one that was read already; check `paging`")
        asked.add(url)


def _following(page: Document, url: httpx.URL, response: httpx.Response, paging: Paging | None) -> httpx.URL | None:
    if paging and paging.next:
        link = json_document.field(page, paging.next)
        if link not in (None, "", False) and paging.param:
            return url.copy_set_param(paging.param, as_text(link))
    else:
        link = response.links.get("next", {}).get("url")
    if link:
        try:
            if isinstance(link, str):
                return response.url.join(link)
        except httpx.InvalidURL:
            pass
        raise page.error("the link to the next page is not a URL; for a token, set `param` in `paging` too")
    if page.table.records != ".":
        _refuse_more(page, paging)
    return None


def _refuse_more(page: Document, paging: Paging | None) -> None:
    """Fail if the last page seems to announce another."""
    hint = None
    for path, event, value in json_document.outline(page):
        if (not path and event == "start_array") or (paging and path == paging.next):
            return
        names = [column_name(name).replace("_", "") for name in path.split(".")[-2:]]
        if value and event != "map_key" and (names[-1] in _MORE or names == ["next", "href"]):
            hint = hint or path
    if hint:
        raise page.error(f'the answer has more pages (see its field {hint}); set `paging`, as in {{ next = "{hint}" }}')
