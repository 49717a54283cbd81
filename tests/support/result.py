"""How a command ended, and what it printed."""

import json
from dataclasses import dataclass


@dataclass
class Result:
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)

    def expecting(self, code):
        """`code` is the exit code to expect, or None for any."""
        assert self.code is not None, f"it did not end\n{self.out}\n{self.err}"
        assert code in (None, self.code), f"exit {self.code}\n{self.out}\n{self.err}"
        return self
