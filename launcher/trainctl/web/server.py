"""Serving the page on loopback."""

import errno
import logging
import threading
from collections.abc import Callable

from waitress.server import BaseWSGIServer, create_server

from trainctl.errors import UsageError
from trainctl.runs.finder import RunFinder
from trainctl.web.app import make_app

DEFAULT_PORT = 8780


def serve(finder: RunFinder, port: int | None, announce: Callable[[str], None]) -> None:
    logging.getLogger("waitress.queue").disabled = True
    app = make_app(finder)
    try:
        server = create_server(app, host="127.0.0.1", port=DEFAULT_PORT if port is None else port, threads=8)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return serve(finder, 0, announce)
        raise UsageError(f"Cannot listen on port {port}: {error.strerror}. Give another with --port.") from None
    assert isinstance(server, BaseWSGIServer)
    # This machine's launches may be thousands, so they are read while the user opens the address.
    threading.Thread(target=app.extensions["readers"].finder().remembered, daemon=True).start()
    announce(f"http://127.0.0.1:{server.getsockname()[1]}/")
    return server.run()
