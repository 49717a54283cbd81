"""A sweep's trials as text, and as a table that keeps itself up to date."""

import contextlib
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from trainctl.cli.terminal import escape_control, number, say, table
from trainctl.records.journal import TrialState
from trainctl.records.study import Study, Trial
from trainctl.spec.units import format_duration

ROWS = 15


def _state(trial: Trial) -> str:
    return f"fail ({trial.reason})" if trial.state is TrialState.FAIL else trial.state


def _settings(study: Study, trial: Trial) -> str:
    return " ".join(f"{name}={number(value)}" for name, value in study.sweep.values(trial.point).items())


def trials_table(study: Study, trials: Sequence[Trial]) -> str:
    sweep, best = study.sweep, study.best
    rows = [["", "ID", "STATE", sweep.metric, *(axis.name for axis in sweep.space), "TIME"]]
    for trial in trials:
        seconds = max(0, round((trial.ended or time.time()) - trial.started))
        values = map(number, [trial.value, *sweep.values(trial.point).values()])
        rows.append(["*" if trial is best else "", trial.id, _state(trial), *values, format_duration(seconds)])
    return table(rows)


def tally(study: Study) -> str:
    counts = {"failed" if state is TrialState.FAIL else state: len(study.in_state(state)) for state in TrialState}
    named = [f"{count} {state}" for state, count in counts.items() if count]
    return f"{', '.join(named) or 'none begun'}, of {study.sweep.trials}"


def standing(study: Study) -> str:
    if not (best := study.best):
        return f"Trials: {tally(study)}."
    result = f"{study.sweep.metric} = {number(best.value)}"
    return f"Trials: {tally(study)}. Best: trial {best.number}, {result}, with {_settings(study, best)}"


def print_best(study: Study, has_ended: bool) -> None:
    if not (best := study.best):
        say(f"List the trials with: trainctl trials {study.job.id}")
        return
    say(f"\nBest{'' if has_ended else ' so far'}: {best.id}, with {study.sweep.metric} = {best.value:.6g}", bold=True)
    say(table([[f"{name}={shlex.quote(text)}"] for name, text in study.sweep.texts(best.point).items()], "  "))
    say(f"Fetch its model with: trainctl download {best.id} -o best")


def live() -> contextlib.AbstractContextManager[Callable[[Study], None]]:
    return _redrawn() if sys.stderr.isatty() else _line_by_line()


@contextlib.contextmanager
def _redrawn() -> Iterator[Callable[[Study], None]]:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(console=Console(stderr=True), auto_refresh=False, redirect_stdout=sys.stdout.isatty()) as screen:

        def show(study: Study) -> None:
            trials, best = study.trials, study.best
            if shown := sorted(trials, key=lambda trial: (trial is best, trial.is_open, trial.number))[-ROWS:]:
                text = trials_table(study, sorted(shown, key=lambda trial: trial.number))
                screen.update(Text(f"{text}\n{escape_control(standing(study))}", no_wrap=True), refresh=True)

        yield show


@contextlib.contextmanager
def _line_by_line() -> Iterator[Callable[[Study], None]]:
    """This suits a log file: it prints a line for each trial that has ended."""
    printed: set[int] = set()

    def show(study: Study) -> None:
        best = study.best
        for trial in (trial for trial in study.own if not trial.is_open and trial.number not in printed):
            printed.add(trial.number)
            result = "" if trial.value is None else f", {study.sweep.metric} = {number(trial.value)}"
            lead = f"  (best so far: {number(best.value)}, trial {best.number})" if best else ""
            line = f"    {trial.id}: {_state(trial)}{result}, with {_settings(study, trial)}{lead}"
            say(escape_control(line), err=True)

    yield show
