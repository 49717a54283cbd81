"""Talking to the user. Results go to stdout, and everything else to stderr."""

import json
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer

from trainctl.errors import UsageError
from trainctl.system.progress import Progress

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"(\x1b\[[0-9;]*m)")
_CURSOR = re.compile(r"\x1b\[[0-9;?]*[A-Za-ln-z]")


def escape_control(text: object, keep: str = "") -> str:
    """Writes out as an escape whatever in a user's text would act on a terminal."""
    return _CONTROL.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], str(text))


def log_text(text: str) -> str:
    """A job may colour its lines, and do nothing else to the terminal."""
    parts = _COLOUR.split(_CURSOR.sub("", text))
    shown = "".join(part if index % 2 else escape_control(part, keep="\t") for index, part in enumerate(parts))
    return f"{shown}\x1b[0m" if len(parts) > 1 else shown


def say(text: str, err: bool = False, **style: Any) -> None:
    text = escape_control(text, keep="\n\t")
    typer.echo(typer.style(text, **style) if style else text, err=err)


def print_json(document: object) -> None:
    typer.echo(json.dumps(document, indent=2))


def print_result(document: object, as_json: bool, text: str) -> None:
    if as_json:
        print_json(document)
    else:
        say(text)


@contextmanager
def json_list() -> Iterator[Callable[[object], None]]:
    """Prints each item as it comes, for a list too long to hold."""
    lead = "["

    def add(item: object) -> None:
        nonlocal lead
        sys.stdout.write(f"{lead}\n  {json.dumps(item)}")
        lead = ","

    yield add
    typer.echo("[]" if lead == "[" else "\n]")


def number(value: object) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def table(rows: Sequence[Sequence[object]], indent: str = "") -> str:
    """Aligns columns that are never cut or wrapped, so that an id can be copied and a line can be grepped."""
    from rich.cells import cell_len

    cells = [[escape_control(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = ([cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)] for row in cells)
    return "\n".join(indent + "  ".join(row).rstrip() for row in padded)


def confirmation(yes: bool) -> Callable[[str], None]:
    def confirm(question: str) -> None:
        if yes:
            return
        typer.echo(f"{escape_control(question)} [y/N] ", err=True, nl=False)
        answer = sys.stdin.readline() if sys.stdin else ""
        if answer.strip().lower() not in ("y", "yes"):
            typer.echo(err=True, nl=not answer)
            raise UsageError("Nothing was changed. To go ahead without being asked, add --yes.")

    return confirm


class Terminal(Progress):
    def phase(self, text: str) -> None:
        say(f"==> {text}", err=True, bold=True)

    def note(self, text: str) -> None:
        say(f"    {text}", err=True)

    def warn(self, text: str) -> None:
        say(f"warning: {text}", err=True, fg="yellow")

    @contextmanager
    def transfer(self, text: str, total_bytes: int) -> Iterator[Callable[[int], None]]:
        from trainctl.spec.units import format_bytes

        self.phase(f"{text} ({format_bytes(total_bytes)})")
        with (self._bar if sys.stderr.isatty() else self._percentages)(total_bytes) as advance:
            yield advance

    @contextmanager
    def _bar(self, total: int) -> Iterator[Callable[[int], None]]:
        from rich import console, progress

        columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn())
        with progress.Progress("   ", *columns, console=console.Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=total)
            yield lambda count: bar.advance(task, count)

    @contextmanager
    def _percentages(self, total: int) -> Iterator[Callable[[int], None]]:
        """This suits a log file: it prints a line for each quarter of a large transfer."""
        moved, lock = 0, threading.Lock()

        def advance(count: int) -> None:
            nonlocal moved
            with lock:
                before, moved = moved, moved + count
                if total > 20 * 10**6 and 4 * moved // total > 4 * before // total:
                    self.note(f"{100 * moved // total}%")

        yield advance
