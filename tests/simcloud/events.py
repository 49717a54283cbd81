"""Every request as a line of text, and the faults that a test hangs on those lines."""

import contextlib
import math
import re
import threading
from dataclasses import dataclass

from tests.simcloud.web import Refusal


@dataclass
class Hook:
    pattern: str
    action: object
    times: float
    skip: int
    fired: int = 0

    def remove(self):
        self.times = 0


class Events:
    """A line is `WHO VERB WHAT` before the cloud acts, and `done WHO VERB WHAT` before it replies."""

    def __init__(self):
        self.lines = []
        self._hooks = []
        self._lock = threading.Lock()

    def on(self, pattern, action, times=1, skip=0):
        """Calls `action` in the request's thread, for lines that begin with the pattern."""
        self._hooks.append(hook := Hook(pattern, action, times, skip))
        return hook

    def refuse(self, pattern, status, message="injected", times=math.inf):
        """On a `done` line, this is a request that took effect and whose reply was lost."""

        def action():
            raise Refusal(status, message)

        return self.on(pattern, action, times)

    def matching(self, pattern):
        return [line for line in list(self.lines) if re.match(pattern, line)]

    @contextlib.contextmanager
    def around(self, line):
        self.note(line)
        yield
        self.note(f"done {line}")

    def note(self, line):
        due = []
        with self._lock:
            self.lines.append(line)
            for hook in self._hooks:
                if hook.fired < hook.times and re.match(hook.pattern, line):
                    hook.skip -= 1
                    if hook.skip < 0:
                        hook.fired += 1
                        due.append(hook)
        for hook in due:
            hook.action()
