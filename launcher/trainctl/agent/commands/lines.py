"""Splits a command's output into lines, and picks the lines that explain its failure. It does no I/O."""

import codecs
import json
import re
from collections.abc import Iterable, Sequence

MASK = "***"
MAX_LINE = 65536
SHOW_UNFINISHED_AFTER = 5
LAST_LINES = 15
MAX_LAST_LINE = 1000
HOLD_BARS_FOR = 0.5
MAX_BARS = 50

_CURSOR_UP = "\x1b[A"

_TRACEBACK = "Traceback (most recent call last):"
_EXCEPTION_LINE = re.compile(r"([\w.]+\.)?[A-Z]\w*(:|$)")
_TORCHRUN_VERDICT = re.compile(r"\] failed \(exitcode: (-?\d+)\) local_rank: ")
_TORCHRUN_CHATTER = re.compile(r"[WEI]\d{4} [\d:.]+ +\d+ .*torch/distributed/")


class MaskedLine(str):
    """A line from which a secret has been removed. Only numbers may be taken from `unmasked`."""

    unmasked: str


class LineSplitter:
    """A progress bar redraws its line with carriage returns. Only the latest drawing is kept.

    tqdm draws a nested bar by going down with newlines, and then up again with an escape sequence. So a bar's line is
    held back for a moment after its newline, in case the cursor returns to it.
    """

    def __init__(self, hidden: Iterable[str] = ()) -> None:
        """The `hidden` texts are masked. Of one with several lines, so is each line that could give anything away."""
        pieces = {
            piece
            for text in hidden
            for piece in (line.strip() for line in text.splitlines())
            if len(piece) >= min(4, len(text.strip())) > 0
        }
        pieces |= {form(piece)[1:-1] for piece in pieces for form in (repr, json.dumps)}
        self._hidden = sorted(pieces, key=len, reverse=True)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pending = ""
        self._since = 0.0
        self._above: list[str] = []
        self._below: list[str] = []
        """These are the rows around the cursor's, which is `_pending`. Each list has the nearest row last."""
        self._held_since = 0.0
        self._escape = ""
        """This is the start of an escape sequence whose end has not arrived."""

    def feed(self, data: bytes, now: float) -> list[str]:
        was_empty = not (self._pending or any(self._below))
        lines = self._write(self._decoder.decode(data), now)
        if now - self._held_since > HOLD_BARS_FOR:
            lines += self._take_above()
        if lines or was_empty:
            self._since = now
        if len(self._pending) > MAX_LINE or now - self._since > SHOW_UNFINISHED_AFTER:
            cut = len(self._pending) - self._maybe_hidden(self._pending)
            lines += [*self._take_above(), *filter(_as_shown, [self._pending[:cut]]), *self._take_below()]
            self._pending = self._pending[cut:]
        return list(map(self._for_the_log, lines))

    def rest(self) -> list[str]:
        rest = self._pending + self._escape + self._decoder.decode(b"", final=True)
        self._pending = self._escape = ""
        lines = [*self._take_above(), *([] if not rest or _is_erased(rest) else [rest]), *self._take_below()]
        return list(map(self._for_the_log, lines))

    def _for_the_log(self, row: str) -> str:
        if (masked := self.masked(row)) == row:
            return _as_shown(row)
        line = MaskedLine(_as_shown(masked))
        line.unmasked = _as_shown(row)
        return line

    def _write(self, text: str, now: float) -> list[str]:
        """Returns the lines that are final."""
        text = self._escape + text
        self._escape = next((start for start in (_CURSOR_UP[:1], _CURSOR_UP[:2]) if text.endswith(start)), "")
        lines: list[str] = []
        for index, stretch in enumerate(text.removesuffix(self._escape).split(_CURSOR_UP)):
            if index:
                self._move_up()
            *ended, rest = stretch.split("\n")
            for added in ended:
                lines += self._move_down(added, now)
            row = self._pending + rest
            self._pending = row[max(0, row.rstrip("\r").rfind("\r")) :]
        return lines

    def _move_up(self) -> None:
        # The carriage return makes the next text on that row replace the drawing.
        self._below = [*self._below[-MAX_BARS:], self._pending.rstrip("\r") + "\r"]
        self._pending = self._above.pop() if self._above else ""

    def _move_down(self, added: str, now: float) -> list[str]:
        row = self._pending + added
        is_among_bars = bool(self._above or self._below)
        is_passed_over = is_among_bars and (not row.strip() or (row.startswith("\r") and row.endswith("\r")))
        is_bar = "\r" in row.rstrip("\r") and row.rstrip().endswith("]")
        self._pending = self._below.pop() if self._below else ""
        if not (is_bar or is_passed_over) or len(self._above) >= MAX_BARS:
            return [*self._take_above(), row] if self._above else [row]
        if not self._above:
            self._held_since = now
        self._above.append(row)
        return []

    def _take_above(self) -> list[str]:
        rows, self._above = self._above, []
        return [row for row in rows if not _is_erased(row)]

    def _take_below(self) -> list[str]:
        rows, self._below = self._below, [""] * len(self._below)
        return [row for row in reversed(rows) if _as_shown(row).strip()]

    def masked(self, text: str, mask: str = MASK) -> str:
        for piece in self._hidden:
            text = text.replace(piece, mask)
        return text

    def _maybe_hidden(self, text: str) -> int:
        """Counts the characters at the end that may be the beginning of a hidden text, and are no part of one yet."""
        text = self.masked(text, "\n")  # no hidden piece has a line end
        starts = (n for piece in self._hidden for n in range(1, len(piece)) if text.endswith(piece[:n]))
        return max(starts, default=0)


def _as_shown(line: str) -> str:
    return line.rstrip("\r").rpartition("\r")[2]


def _is_erased(row: str) -> bool:
    """tqdm removes a bar by drawing spaces over it."""
    return _as_shown(row).isspace() and "\r" in row


class TracebackFinder:
    """Remembers the exception that ended the newest Python traceback."""

    def __init__(self) -> None:
        self.error: str | None = None
        self.saw_broken_pipe = False
        """A broken pipe is how `python report.py | head` ends, so it does not count as an error."""
        self._earlier_error: str | None = None
        self._prefix: str | None = None
        """This precedes each line of the traceback that is being printed. `[rank1]: ` is an example."""

    def feed(self, lines: Iterable[str]) -> None:
        for line in lines:
            # torchrun logs the errors that it has handled, as when the first node leaves its exit barrier early.
            if line.endswith(_TRACEBACK) and not _TORCHRUN_CHATTER.match(line):
                self._earlier_error = self.error
                self._prefix, self.error = line.removesuffix(_TRACEBACK), self.error or _TRACEBACK
            elif self._prefix is not None and _EXCEPTION_LINE.match(text := line.removeprefix(self._prefix)):
                self._prefix, self.error = None, text[:200]
                if text.startswith("BrokenPipeError"):
                    self.error, self.saw_broken_pipe = self._earlier_error, True


def worker_died(lines: Iterable[str]) -> bool:
    """Says whether torchrun has lost a worker, and so ended the others."""
    return any(map(_TORCHRUN_VERDICT.search, lines))


def explain(exit_code: int, lines: Sequence[str]) -> tuple[int, tuple[str, ...]]:
    """Returns the exit code and last lines to show.

    torchrun turns every worker's code into 1, and buries the worker's traceback under its own.
    """
    for index in reversed(range(len(lines))):
        if verdict := _TORCHRUN_VERDICT.search(lines[index]):
            code = int(verdict[1])
            exit_code = code if code > 0 else 128 - code
            lines = [line for line in lines[:index] if not _TORCHRUN_CHATTER.match(line)]
            break
    return exit_code, tuple(line[:MAX_LAST_LINE] for line in lines[-LAST_LINES:])
