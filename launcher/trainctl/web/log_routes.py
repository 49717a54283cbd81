"""The routes that read a run's log."""

import json
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TypeVar

from flask import Blueprint, Response, abort, request

from trainctl.errors import TrainctlError
from trainctl.reports import log_pages
from trainctl.reports.lines import LineFilter, lines_of
from trainctl.store.logs import Position
from trainctl.web.replies import Json, attachment, readers

T = TypeVar("T")
MAX_HITS = 200
CONTEXT_LINES = 100

log_api = Blueprint("log_api", __name__, url_prefix="/api/runs/<run_id>")


def _selection() -> LineFilter:
    arguments = request.args
    return LineFilter(arguments.get("node", None, int), arguments.get("attempt", None, int), arguments.get("text", ""))


def _by_node(name: str, convert: Callable[[Any], T]) -> dict[str, T]:
    try:
        return {str(node): convert(value) for node, value in json.loads(request.args.get(name, "{}")).items()}
    except (ValueError, TypeError, AttributeError, OverflowError):
        abort(400, f"'{name}' is not a cursor from an earlier reply.")


def _position(value: Any) -> Position:
    chunk, index = map(int, value)
    return chunk, index


def _line(located: log_pages.Located) -> Json:
    stored, line = located
    shown = {"at": line.at, "label": line.label, "text": line.text, "attempt": line.attempt}
    return shown | {"source": stored.node, "position": stored.position}


def _reply(page: log_pages.Page) -> Json:
    return {"lines": list(map(_line, page.lines)), "skipped": page.has_more}


@log_api.get("/logs")
def logs(run_id: str) -> Json:
    """Returns the log's end, or the lines `before` the positions of some nodes, or one node's `from` a position."""
    after = _by_node("after", lambda count: max(0, int(count)))
    before, first = _by_node("before", _position), _by_node("from", _position)
    count = CONTEXT_LINES if "context" in request.args else log_pages.PAGE_LINES
    with readers().held(run_id) as held:
        if before:
            return _reply(log_pages.earlier(held.run, _selection(), before, count))
        if first:
            return _reply(log_pages.later(held.run, *first.popitem(), count))
        page, cursor = log_pages.recent(held.run, _selection(), after)
    return _reply(page) | {"cursor": cursor}


@log_api.get("/search")
def search(run_id: str) -> Response:
    """Sends a line of JSON for each hit as soon as it is found, and then one that says whether there are more."""
    skip = max(0, min(request.args.get("skip", 0, int), 10**9))
    hits = islice(log_pages.hits(readers().finder().find(run_id), _selection()), skip, None)

    def documents() -> Iterator[Json]:
        try:
            yield from map(_line, islice(hits, MAX_HITS))
            yield {"more": next(hits, None) is not None}
        except TrainctlError as error:  # the reply's status has been sent
            yield {"error": str(error)}

    return Response((f"{json.dumps(document)}\n" for document in documents()), content_type="application/x-ndjson")


@log_api.get("/log.txt")
def whole_log(run_id: str) -> Response:
    shown = readers().finder().find(run_id)
    lines = (f"[{line.label}] {line.text}\n".encode(errors="replace") for line in lines_of(shown).new())
    return attachment(lines, f"{shown.job.id}.log")
