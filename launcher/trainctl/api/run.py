"""A handle on one run, sweep or trial."""

import fnmatch
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

from trainctl.api.context import AnyPath, Context, Duration, as_list, seconds, to_path
from trainctl.api.results import Download, LogLine, MetricPoint, Result, RunStatus, TrialStatus
from trainctl.errors import CloudError, IncompleteDestroy, UsageError, WaitTimeout

if TYPE_CHECKING:
    from trainctl.records.status import Status
    from trainctl.reports.metrics import Curve
    from trainctl.runs.run import Run as StoredRun


class Run:
    """`Client.launch`, `get` and `runs` give these. The run goes on whether or not anything holds its handle."""

    def __init__(
        self, context: Context, run_id: str, stored: "StoredRun | None" = None, is_own_launch: bool = False
    ) -> None:
        self._context, self._id, self._opened, self._is_own_launch = context, run_id, stored, is_own_launch

    def __repr__(self) -> str:
        return f"Run({self._id!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other._id == self._id

    def __hash__(self) -> int:
        return hash(self._id)

    @property
    def id(self) -> str:
        return self._id

    @property
    def name(self) -> str:
        return self._stored.job.name

    @property
    def _stored(self) -> "StoredRun":
        """The command line reads this too, to show more than the JSON has."""
        self._opened = self._opened or self._context.finder(every_cloud=True).find(self._id)
        return self._opened

    def _results(self) -> "StoredRun":
        return self._context.finder(every_cloud=True).results_of(self._stored)

    def status(self) -> RunStatus:
        from trainctl.reports.summary import summary

        return RunStatus.of(summary(self._stored, self._stored.status()))

    def wait(self, timeout: Duration | None = None) -> RunStatus:
        """Returns when the run has ended, whether or not it succeeded. After `timeout`, raises WaitTimeout."""
        from trainctl.reports.follow import follow

        started = time.monotonic()
        if not isinstance(timeout, int | float | None):
            timeout = seconds("timeout", timeout)

        def check_time(status: "Status") -> None:
            if timeout is not None and not status.outcome and time.monotonic() - started >= timeout:
                raise WaitTimeout(f"{self.id} is still {status.state} after {timeout:g} s. It goes on by itself.")

        self._clean_up(follow(self._stored, self._context.progress, check_time))
        return self.status()

    def _clean_up(self, status: "Status") -> None:
        """The nodes delete what bills. Whoever launched the run and saw it end removes the rest of its stack."""
        from trainctl.cleanup import teardown

        if status.outcome and self._is_own_launch and not status.is_kept:
            try:
                teardown.destroy(self._stored, self._context.progress, status.outcome.message)
            except CloudError as error:
                advice = f"Then run 'trainctl destroy {self.id}'."
                raise CloudError(f"Could not check that nothing is left. {error} {advice}") from None
            self._is_own_launch = False

    def logs(
        self, *, node: int | None = None, tail: int | None = None, grep: str = "", attempt: int | None = None
    ) -> list[LogLine]:
        return list(self.iter_logs(node=node, tail=tail, grep=grep, attempt=attempt))

    def iter_logs(
        self, *, node: int | None = None, tail: int | None = None, grep: str = "", attempt: int | None = None
    ) -> Iterator[LogLine]:
        """Yields the lines printed so far, in constant memory. `tail` keeps the last of those that are selected."""
        from trainctl.reports.lines import LineFilter, lines_so_far

        return (LogLine(vars(line)) for line in lines_so_far(self._stored, LineFilter(node, attempt, grep), tail))

    def metrics(
        self, names: str | Sequence[str] = (), *, system: bool = False, node: int | None = None
    ) -> list[MetricPoint]:
        """Returns every point of the named metrics, or of all. A name may have wildcards."""
        curves = self._curves(names, system, node)
        return [MetricPoint(name=c.name, step=step, value=value) for c in curves for step, value in c.points()]

    def _curves(self, names: str | Sequence[str], system: bool, node: int | None) -> list["Curve"]:
        from trainctl.reports.metrics import Metrics

        if node is not None and not system:
            raise UsageError("--node chooses among the machines' curves. Add --system.")
        reader, patterns = Metrics(self._results(), system, node), as_list(names or "*")
        every = reader.read()
        curves = [c for c in every if any(c.name == name or fnmatch.fnmatchcase(c.name, name) for name in patterns)]
        if every and not curves:
            raise UsageError(f"--name: no metric matches. The run has {', '.join(c.name for c in every[:20])}.")
        if reader.unreadable:
            example = '{"step": 1, "loss": 0.5}'
            self._context.progress.warn(f"{reader.unreadable} line(s) were left out. Write each like {example}.")
        return curves

    def trials(self) -> list[TrialStatus]:
        from trainctl.reports.summary import study_of, trial_summary

        study = study_of(self._stored)
        return [TrialStatus.of(trial_summary(study.sweep, trial)) for trial in study.trials]

    def best_trial(self) -> TrialStatus:
        """Raises if no trial has given a value."""
        from trainctl.reports.summary import study_of, trial_summary

        study = study_of(self._stored)
        if not study.best:
            advice = "Its trials() say why." if self._stored.status().outcome else "It is still running: call wait()."
            raise UsageError(f"No trial of {self.id} has given a value. {advice}")
        return TrialStatus.of(trial_summary(study.sweep, study.best))

    def export_study(self, path: AnyPath) -> str:
        """Writes a sweep's study for Optuna, and returns the storage as `optuna.load_study` takes it."""
        from trainctl.reports.study import export_study

        return export_study(self._stored.launch, to_path(path), self._context.confirm)

    def download(
        self,
        into: AnyPath,
        *,
        checkpoint: bool = False,
        from_checkpoint: int | None = None,
        attempt: int | None = None,
        node: int | None = None,
    ) -> Download:
        """Copies the outputs, or a checkpoint, into a folder. A sweep's results are those of its best trial."""
        from trainctl.runs.download import download, download_checkpoint

        folder, progress = to_path(into), self._context.progress
        if not checkpoint and from_checkpoint is None:
            return Download.of(download(self._results(), folder, node, attempt, progress))
        if attempt is not None:
            raise UsageError("--attempt is for outputs. For an older checkpoint, use --from-checkpoint.")
        if node is not None:
            raise UsageError("A checkpoint is every node's files together. Remove --node.")
        return Download.of(download_checkpoint(self._results(), folder, from_checkpoint, progress))

    def preempt(self, node: int, *, notice: bool = True) -> Result:
        """Takes one node away, as the cloud would."""
        from trainctl.runs.control import preempt

        return Result(id=self.id, node=node, vm=preempt(self._stored, node, notice), notice=notice)

    def preempt_all(self, *, notice: bool = True, outage: Duration | None = None) -> Result:
        """Takes every node away. The run's present zone then has no capacity for `outage`."""
        from trainctl.runs.control import preempt_all

        closed_for = None if outage is None else seconds("--outage", outage)
        vms, zones = preempt_all(self._stored, notice, closed_for)
        return Result(id=self.id, vms=vms, notice=notice, outage_seconds=closed_for, zones=zones)

    def traceback(self, *, node: int | None = None) -> list[Result]:
        """Returns the Python stacks of each node's ranks, as `lines`. Those are None if the node has not answered."""
        from trainctl.runs.stacks import stacks

        answers = stacks(self._stored, node)
        return [Result(node=number, lines=lines and list(lines)) for number, lines in answers.items()]

    def extend(self, time: Duration) -> None:
        """Adds a duration like '6h', or a number of seconds, to the deadline."""
        from trainctl.runs.control import extend

        self._opened = None  # the workspace's policy may have changed since the run was opened
        extend(self._stored, seconds("--time", time), self._context.progress)

    def destroy(self, *, purge: bool = False) -> RunStatus:
        """Stops the run, which may save first, and removes what it made. Its results stay unless `purge` is set."""
        return destroy(self._context, self.id, purge, every_cloud=True) or self.status()


AnyRun: TypeAlias = Run | RunStatus | TrialStatus | str


def name_of(run: AnyRun) -> str:
    return run if isinstance(run, str) else run.id


def destroy(context: Context, name: str | None, purge: bool, every_cloud: bool = False) -> RunStatus | None:
    from trainctl.cleanup.destroy import destroy

    destroyed = destroy(context.finder(every_cloud), name, purge, context.confirm)
    if destroyed is None:
        return None
    status = RunStatus.of(destroyed.summary())
    if destroyed.failure:
        raise IncompleteDestroy(str(destroyed.failure), status)
    return status
