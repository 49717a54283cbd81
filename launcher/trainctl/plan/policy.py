"""The workspace's policy, applied to a plan."""

from trainctl.plan.build import Plan
from trainctl.spec.units import format_duration
from trainctl.spec.workspace import Policy


def violations(plan: Plan) -> list[str]:
    """Policy guards what a team pays for, so a local run breaks none."""
    spec, policy = plan.spec, plan.workspace.policy
    if spec.cloud == "local":
        return []
    found = [
        f"policy.required_labels: the run has no label '{label}'. Add it under 'labels'."
        for label in policy.required_labels
        if not spec.labels.get(label, "").strip()
    ]
    found += of_limits(policy, spec.limits.time, plan.max_usd, plan.machine.type)
    if policy.max_gpus is not None and plan.gpus > policy.max_gpus:
        found.append(
            f"policy.max_gpus: the run needs {plan.gpus} GPUs, and the whole team may hold {policy.max_gpus}. "
            "Ask for fewer nodes or GPUs."
        )
    if policy.require_spot and not spec.resources.spot:
        found.append("policy.require_spot: the run is on demand. Add 'spot: true' under 'resources'.")
    return found


def of_limits(policy: Policy, seconds: float, max_usd: float | None, machine: str) -> list[str]:
    found = []
    if policy.max_time and round(seconds) > policy.max_time:
        asked, most = format_duration(seconds), format_duration(policy.max_time)
        found.append(f"policy.max_time: the run may last {asked}, over the limit of {most}. Ask for less time.")
    if policy.max_cost and max_usd is None:
        found.append(f"policy.max_cost: the price of {machine} is unknown. Choose another machine.")
    if policy.max_cost and max_usd and max_usd > policy.max_cost:
        found.append(
            f"policy.max_cost: the run may cost ${max_usd:,.2f}, over the limit of ${policy.max_cost:,.2f}. "
            "Ask for less time, or set limits.cost."
        )
    return found
