"""`trainctl ui` in a process of its own."""

import re

from tests.support.waiting import until


def served(user):
    """Its address, with no last slash."""
    server = user.start("ui", "--port", 0)
    until(lambda: "Open" in server.printed()[0] or server.process.poll() is not None)
    return re.search(r"http://[\d.:]+", "".join(server.printed()))[0]
