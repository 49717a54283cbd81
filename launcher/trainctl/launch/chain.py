"""The checks of `up --after`, and the inputs that such a run takes from runs that have not ended."""

import dataclasses
from dataclasses import dataclass

from trainctl.errors import UsageError
from trainctl.launch.inputs import ResolvedInput
from trainctl.launch.prepare import Prepared
from trainctl.plan.bind import as_given
from trainctl.records.data import Location
from trainctl.records.reasons import Reason
from trainctl.runs.finder import RunFinder
from trainctl.runs.run import Run
from trainctl.system.progress import Progress


@dataclass(frozen=True)
class Predecessor:
    run: Run
    latest_end: float


def wait_for(earlier: Run, prepared: Prepared, progress: Progress) -> Predecessor | None:
    """Returns None if the earlier run has succeeded already."""
    job, status = earlier.job, earlier.settled_status()
    if earlier.launch is not earlier:
        raise UsageError(f"--after: {job.id} is a trial. Name its sweep, {earlier.launch.job.id}.")
    if status.outcome and status.outcome.reason is Reason.COMPLETED:
        progress.note(f"{job.id} has succeeded, so this run starts now.")
        return None
    if status.outcome:
        raise UsageError(f"--after: {job.id} did not succeed ({status.outcome.reason}), so nothing was launched.")
    if earlier.store.bucket.url != prepared.cloud.bucket.url:
        raise UsageError(f"--after: {job.id} is on {earlier.cloud.label}, and a chain stays in one workspace.")
    if not job.tells_followers:
        raise UsageError(f"--after: an earlier release launched {job.id}. Use 'trainctl wait {job.id} && trainctl up'.")
    if prepared.plan.spec.resources.flex_start and prepared.plan.recipe:
        raise UsageError("--after: a flex-start request would queue at once. Launch it when the other run has ended.")
    return Predecessor(earlier, status.deadline + job.timings.overdue)


def defer_inputs(
    prepared: Prepared, wait: Predecessor | None, finder: RunFinder
) -> tuple[Prepared, list[ResolvedInput]]:
    """Takes out the inputs that are outputs of the runs waited for. The nodes read those where they lie."""
    if wait is None:
        return prepared, []
    spec, deferred = prepared.plan.spec, []
    awaited = {wait.run.job.id, *(run.job.id for run in wait.run.awaited())}
    for wanted in as_given({name: source for name, source in spec.inputs.items() if source.scheme == "run"}):
        name, slash, path = wanted.source.url.removeprefix("run:").partition("/")
        if (run_id := finder.find(name).job.id) in awaited:
            deferred.append(ResolvedInput(dataclasses.replace(wanted, source=Location(f"run:{run_id}{slash}{path}"))))
    others = {name: one for name, one in spec.inputs.items() if name not in {data.input.name for data in deferred}}
    plan = dataclasses.replace(prepared.plan, spec=spec.model_copy(update={"inputs": others}))
    return dataclasses.replace(prepared, plan=plan), deferred
