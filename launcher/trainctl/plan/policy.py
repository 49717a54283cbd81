"""The workspace's policy, applied to a plan."""

from trainctl.errors import UsageError
from trainctl.plan.build import PRICE_ADVICE, Plan
from trainctl.spec.units import format_duration
from trainctl.spec.workspace import Policy


def enforce(plan: Plan) -> None:
    refuse(violations(plan))


def refuse(violated: list[str], what: str = "run") -> None:
    if violated:
        raise UsageError("\n  ".join([f"The workspace's policy refuses this {what}:", *violated]))


def violations(plan: Plan) -> list[str]:
    spec, policy = plan.spec, plan.policy
    violated = [
        f"policy.required_labels: the run has no label '{label}'. Add it under 'labels'."
        for label in policy.required_labels
        if not spec.labels.get(label, "").strip()
    ]
    violated += of_limits(policy, spec.time_limit, plan.max_usd, plan.unpriced_machine)
    if policy.max_gpus is not None and plan.gpus > policy.max_gpus:
        violated.append(
            f"policy.max_gpus: the run needs {plan.gpus} GPUs, and the whole team may hold {policy.max_gpus}. "
            "Ask for fewer nodes or GPUs."
        )
    if policy.require_spot and not spec.resources.spot:
        bought = spec.resources.purchase.label
        violated.append(f"policy.require_spot: the run is {bought}. Add 'spot: true' under 'resources'.")
    if policy.require_spot and spec.failover.finish_by:
        violated.append("policy.require_spot: failover.finish_by may move the run to on-demand machines. Remove it.")
    return violated


def of_limits(policy: Policy, seconds: float, max_usd: float | None, machine: str) -> list[str]:
    violated = []
    if policy.max_time and round(seconds) > policy.max_time:
        asked, most = format_duration(seconds), format_duration(policy.max_time)
        violated.append(f"policy.max_time: the run may last {asked}, over the limit of {most}. Ask for less time.")
    if policy.max_cost and max_usd is None:
        violated.append(f"policy.max_cost: the price of {machine} is unknown. {PRICE_ADVICE}")
    if policy.max_cost and max_usd and max_usd > policy.max_cost:
        violated.append(
            f"policy.max_cost: the run may cost ${max_usd:,.2f}, over the limit of ${policy.max_cost:,.2f}. "
            "Ask for less time, or set limits.cost."
        )
    return violated
