"""The workspace's `policy.max_gpus`, across all of the team's live runs."""

import contextlib
from collections.abc import Iterator

from trainctl.clouds.base import Cloud
from trainctl.errors import UsageError
from trainctl.plan.build import Plan
from trainctl.store.bucket import in_parallel
from trainctl.store.claim import Claim
from trainctl.store.run import run_ids
from trainctl.views.runs import Run
from trainctl.views.sweeps import open_run


def _holder(cloud: Cloud, run_id: str) -> Run | None:
    run = open_run(cloud, run_id)
    return run if run and run.job.gpus and not run.status().outcome else None


@contextlib.contextmanager
def room_for(plan: Plan, cloud: Cloud) -> Iterator[None]:
    """No other launch is admitted during the block, so a job that is recorded in it keeps the team within bounds."""
    most = plan.workspace.policy.max_gpus
    if most is None or not plan.gpus or not cloud.bills:
        yield
        return
    with Claim(cloud.state_bucket, "gpus", cloud.timings).held(lambda: None):
        jobs = [run.job for run in in_parallel(lambda name: _holder(cloud, name), run_ids(cloud.bucket)) if run]
        if (held := sum(job.gpus * job.vms for job in jobs)) + plan.gpus > most:
            holders = "".join(f"\n  {job.id} ({job.owner}): {job.gpus * job.vms}" for job in jobs)
            raise UsageError(
                f"policy.max_gpus: the run needs {plan.gpus} GPUs, and the team holds {held} of its {most}. "
                f"Launch when one of these has ended:{holders}"
            )
        yield
