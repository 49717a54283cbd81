"""Showing a run while it goes on."""

import contextlib
from collections.abc import Callable

from trainctl.cli import scoreboard
from trainctl.cli.terminal import Terminal
from trainctl.records.status import Status
from trainctl.reports.follow import follow
from trainctl.reports.lines import EVERYTHING, Line, LineFilter, lines_of
from trainctl.runs.run import Run


def watch(
    run: Run,
    on_line: Callable[[Line], None] | None,
    selection: LineFilter = EVERYTHING,
    scores: bool = True,
    tail: int | None = None,
) -> Status:
    """Returns when the run has ended. With `scores`, a sweep's table stands in for its trials' lines."""
    lines = lines_of(run, selection, of_trials=not scores)
    if on_line and tail is not None:
        for line in lines.last(tail):
            on_line(line)
    with scoreboard.live() if scores and run.job.sweep else contextlib.nullcontext() as show:

        def look(status: Status) -> None:
            if on_line:
                for line in lines.new():
                    on_line(line)
            if show and status.study:
                show(status.study)

        return follow(run, Terminal(), look)
