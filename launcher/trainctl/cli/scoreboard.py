"""A sweep's trials as text, and as a table that keeps itself up to date."""

import contextlib
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from trainctl.cli.terminal import escape_control, number, say, table
from trainctl.records.journal import TrialState
from trainctl.records.space import Sweep
from trainctl.records.status import Status
from trainctl.records.study import Study, Trial
from trainctl.spec.units import format_duration

ROWS = 15


def _state(trial: Trial) -> str:
    return f"fail ({trial.reason})" if trial.state is TrialState.FAIL else trial.state


@dataclass(frozen=True)
class Scoreboard:
    sweep: Sweep
    study: Study

    @classmethod
    def of(cls, status: Status) -> "Scoreboard | None":
        return cls(status.job.sweep, status.study) if status.job.sweep and status.study else None

    def settings(self, trial: Trial) -> str:
        return " ".join(f"{name}={number(value)}" for name, value in self.sweep.values(trial.point).items())

    def table(self, trials: Sequence[Trial]) -> str:
        sweep, best = self.sweep, self.study.best
        rows = [["", "ID", "STATE", sweep.metric, *(axis.name for axis in sweep.space), "TIME"]]
        for trial in trials:
            seconds = max(0, round((trial.ended or time.time()) - trial.started))
            values = map(number, [trial.value, *sweep.values(trial.point).values()])
            rows.append(["*" if trial is best else "", trial.id, _state(trial), *values, format_duration(seconds)])
        return table(rows)

    def tally(self) -> str:
        counts = {
            "failed" if state is TrialState.FAIL else state: len(self.study.in_state(state)) for state in TrialState
        }
        named = [f"{count} {state}" for state, count in counts.items() if count]
        return f"{', '.join(named) or 'none begun'}, of {self.sweep.trials}"

    def standing(self) -> str:
        if not (best := self.study.best):
            return f"Trials: {self.tally()}."
        result = f"{self.sweep.metric} = {number(best.value)}"
        return f"Trials: {self.tally()}. Best: trial {best.number}, {result}, with {self.settings(best)}"

    def print_best(self, has_ended: bool) -> None:
        if not (best := self.study.best):
            say(f"List the trials with: trainctl trials {self.study.job.id}")
            return
        say(
            f"\nBest{'' if has_ended else ' so far'}: {best.id}, with {self.sweep.metric} = {best.value:.6g}", bold=True
        )
        say(table([[f"{name}={shlex.quote(text)}"] for name, text in self.sweep.texts(best.point).items()], "  "))
        say(f"Fetch its model with: trainctl download {best.id} -o best")


def live() -> contextlib.AbstractContextManager[Callable[[Scoreboard], None]]:
    return _redrawn() if sys.stderr.isatty() else _line_by_line()


@contextlib.contextmanager
def _redrawn() -> Iterator[Callable[[Scoreboard], None]]:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(console=Console(stderr=True), auto_refresh=False, redirect_stdout=sys.stdout.isatty()) as screen:

        def show(board: Scoreboard) -> None:
            trials, best = board.study.trials, board.study.best
            if shown := sorted(trials, key=lambda trial: (trial is best, trial.is_open, trial.number))[-ROWS:]:
                text = board.table(sorted(shown, key=lambda trial: trial.number))
                screen.update(Text(f"{text}\n{escape_control(board.standing())}", no_wrap=True), refresh=True)

        yield show


@contextlib.contextmanager
def _line_by_line() -> Iterator[Callable[[Scoreboard], None]]:
    """This suits a log file: it prints a line for each trial that has ended."""
    printed: set[int] = set()

    def show(board: Scoreboard) -> None:
        best = board.study.best
        for trial in (trial for trial in board.study.own if not trial.is_open and trial.number not in printed):
            printed.add(trial.number)
            result = "" if trial.value is None else f", {board.sweep.metric} = {number(trial.value)}"
            lead = f"  (best so far: {number(best.value)}, trial {best.number})" if best else ""
            say(
                escape_control(f"    {trial.id}: {_state(trial)}{result}, with {board.settings(trial)}{lead}"), err=True
            )

    yield show
