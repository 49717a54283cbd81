"""Launches a run. Every check of a launch is made here, so it holds for the command line and for Python alike."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from trainctl.errors import UsageError
from trainctl.launch.chain import defer_inputs, wait_for
from trainctl.launch.inherit import ResumeSource
from trainctl.launch.inputs import find_inputs
from trainctl.launch.prepare import Prepared, prepare
from trainctl.launch.preview import Preview, preview
from trainctl.launch.provision import LaunchRequest, provision
from trainctl.launch.resume import prepare_again
from trainctl.launch.secret_values import read_secrets
from trainctl.launch.takeover import require_fit, require_kept, take_over
from trainctl.plan import policy
from trainctl.plan.inputs import copy_note
from trainctl.runs.finder import RunFinder
from trainctl.runs.restore_points import no_checkpoint
from trainctl.runs.run import Run
from trainctl.spec.load import Loaded, Override
from trainctl.system.progress import Progress


@dataclass(frozen=True)
class Launcher:
    progress: Progress
    review: Callable[[Preview], None]
    """This is shown the preview before anything is checked against it."""
    confirm: Callable[[str], None]
    """This is asked before anything is created in a cloud, and raises to refuse."""
    queue: bool = False
    expect_plan: str | None = None
    on: Run | None = None
    """The run goes on the nodes that this one has kept."""
    after: Run | None = None

    def up(
        self, loaded: Loaded, finder: Callable[[], RunFinder], resume_from: str | None, checkpoint: int | None
    ) -> Run:
        source = None
        if resume_from is not None:
            if loaded.spec.sweep:
                raise UsageError("--resume-from is for one run. To continue a sweep, use 'trainctl resume'.")
            source = ResumeSource.of(finder().find_results(resume_from), checkpoint)
            if not source.has_files:
                raise no_checkpoint(source.run)
        elif checkpoint is not None:
            raise UsageError("--from-checkpoint needs the run that has it. Add --resume-from RUN.")
        with tempfile.TemporaryFile() as archive:
            return self._launch(prepare(loaded, self.progress, archive, live_prices=True), archive, source, None)

    def resume(
        self, earlier: Run, overrides: Sequence[Override], workspace: Path | None, checkpoint: int | None
    ) -> Run:
        source = ResumeSource.of(earlier, checkpoint)
        inherits = bool(earlier.job.sweep) or source.has_files
        with tempfile.TemporaryFile() as archive:
            prepared = prepare_again(earlier, overrides, workspace, self.progress, archive)
            if not (earlier.job.sweep or source.points):
                self.progress.warn(f"{earlier.job.id} has no checkpoint, so the job starts from the beginning.")
            return self._launch(prepared, archive, source if inherits else None, earlier)

    def _launch(self, prepared: Prepared, archive: IO[bytes], source: ResumeSource | None, earlier: Run | None) -> Run:
        plan = prepared.plan
        secret_values = read_secrets(plan.spec)
        holder = self.on.occupant() if self.on else None
        if holder:
            require_fit(holder, require_kept(holder), prepared)
        else:
            self.review(preview(prepared))
        policy.enforce(plan)
        if self.expect_plan not in (None, plan.hash):
            raise UsageError(
                f"The plan is {plan.hash}, not {self.expect_plan}: the spec, the code, the workspace file "
                "or trainctl has changed. Review 'trainctl preview' again."
            )
        prepared.cloud.account.sign_in()
        finder = RunFinder(plan.workspace, self.progress)
        wait = wait_for(self.after, prepared, self.progress) if self.after else None
        at_hand, deferred = defer_inputs(prepared, wait, finder)
        inputs = find_inputs(at_hand, finder, earlier) + deferred
        if note := copy_note(plan, {one.input.name: one.bytes or 0 for one in inputs}):
            self.progress.warn(note)
        if prepared.cloud.planner and holder:
            cost = "" if plan.max_usd is None else f", for at most ${plan.max_usd:,.2f}"
            self.confirm(f"Run this on the nodes of {holder.job.id}, a run of {holder.job.owner}'s{cost}?")
        elif prepared.cloud.planner:
            self.confirm("Create this?")
        request = LaunchRequest(prepared, archive, secret_values, inputs, source, self.queue, wait)
        return take_over(request, holder, self.progress) if holder else provision(request, self.progress)
