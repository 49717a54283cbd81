"""Checks an account before a launch, and makes its workspace if that is missing."""

import dataclasses
from collections.abc import Iterable

from trainctl.clouds.base import Check, Cloud
from trainctl.clouds.placing import settle
from trainctl.errors import CloudError, UsageError
from trainctl.launch import team_quota
from trainctl.plan.build import Plan
from trainctl.system.progress import Progress


def prepare_account(plan: Plan, cloud: Cloud, progress: Progress, queue: bool) -> tuple[Plan, list[str]]:
    """Returns the plan with the placements that the account allows, and a warning for what it rules out."""
    if cloud.account.is_shared:
        progress.phase(f"Checking {cloud.label}")
    warnings = []
    _require(cloud.preflight.before_launch(plan), progress, "Nothing was created.")
    if not plan.spec.resources.flex_start and (why := cloud.workspace.why_no_failover()):
        if plan.spec.failover.finish_by:
            raise UsageError(f"failover.finish_by cannot hold. {why}")
        plan = dataclasses.replace(plan, moves=False)
        warnings.append(f"This run has one placement, so it cannot wait for VMs or move. {why}")
    will_wait = plan.spec.resources.flex_start or (queue and (plan.moves or team_quota.quota_for(plan) is not None))
    settled = settle(plan, cloud.capacity, will_wait)
    if settled.quota.status == "failed":
        raise CloudError(f"{settled.quota.detail} Nothing was created.")
    if settled.quota.status != "ok":
        progress.note(settled.quota.detail)
    for warning in (warnings := warnings + settled.warnings):
        progress.warn(warning)
    cloud.workspace.ensure(progress)
    _require(cloud.preflight.before_bake(), progress, "No VM was created.")
    return settled.plan, warnings


def _require(checks: Iterable[Check], progress: Progress, consequence: str) -> None:
    for check in checks:
        if check.status == "failed":
            raise CloudError(f"{check.detail}\n  {consequence}")
        if check.status == "warning":
            progress.warn(check.detail)
