"""What all routes share."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from flask import Response, current_app

from trainctl.web.readers import Readers

Json = dict[str, Any]


def readers() -> Readers:
    of_app: Readers = current_app.extensions["readers"]
    return of_app


def attachment(parts: Iterable[bytes] | Iterable[str], name: str) -> Response:
    """The response is never shown as a page, whatever it holds."""
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}"
    return Response(parts, content_type="application/octet-stream", headers={"Content-Disposition": disposition})
