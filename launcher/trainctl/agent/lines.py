"""A command's bytes as lines of text, and the lines that explain its failure. Pure."""

import codecs
import re
from collections.abc import Sequence

MAX_LINE = 65536
SHOW_UNFINISHED_AFTER = 5
LAST_LINES = 15
MAX_LAST_LINE = 1000

_TORCHRUN_VERDICT = re.compile(r"\] failed \(exitcode: (-?\d+)\) local_rank: ")
_TORCHRUN_CHATTER = re.compile(r"[WEI]\d{4} [\d:.]+ +\d+ .*torch/distributed/")


class LineSplitter:
    """A progress bar redraws its line with carriage returns. Only the latest drawing is kept."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pending = ""
        self._since = 0.0

    def feed(self, data: bytes, now: float) -> list[str]:
        was_empty = not self._pending
        *lines, rest = (self._pending + self._decoder.decode(data)).split("\n")
        self._pending = rest[rest.rstrip("\r").rfind("\r") + 1 :]
        if lines or was_empty:
            self._since = now
        if len(self._pending) > MAX_LINE or (self._pending and now - self._since > SHOW_UNFINISHED_AFTER):
            lines.append(self._pending)
            self._pending = ""
        return [_as_shown(line) for line in lines]

    def rest(self) -> list[str]:
        rest, self._pending = self._pending + self._decoder.decode(b"", final=True), ""
        return [_as_shown(rest)] if rest else []


def _as_shown(line: str) -> str:
    return line.rstrip("\r").rpartition("\r")[2]


def explain(exit_code: int, lines: Sequence[str]) -> tuple[int, tuple[str, ...]]:
    """The exit code and last lines to show.

    torchrun turns every worker's code into 1, and buries the worker's traceback under its own.
    """
    for index in reversed(range(len(lines))):
        if verdict := _TORCHRUN_VERDICT.search(lines[index]):
            code = int(verdict[1])
            exit_code = code if code > 0 else 128 - code
            lines = [line for line in lines[:index] if not _TORCHRUN_CHATTER.match(line)]
            break
    return exit_code, tuple(line[:MAX_LAST_LINE] for line in lines[-LAST_LINES:])
