"""What a launch would create, be allowed to do and cost."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trainctl.clouds.base import ResourceChange, ResourcePlan
from trainctl.launch.prepare import Prepared
from trainctl.plan import policy
from trainctl.plan.bind import SUFFIX_LENGTH, LaunchDetails, bind, run_id
from trainctl.plan.inputs import copy_note
from trainctl.plan.prices import Extras
from trainctl.system.progress import Progress

PLACEHOLDER_TIME = 4102444800  # 2100-01-01
WATCHDOG_TICK = 300


@dataclass(frozen=True)
class Cost:
    hourly_usd: float | None
    max_usd: float | None
    overrun_usd: float | None
    """The run costs this much more if the agents fail and only the watchdog ends it."""
    standing_usd_per_month: float
    """Monthly storage for the image, priced at its full disk size."""
    prices: str
    max_hourly_usd: float | None
    """The price in the dearest placement. `hourly_usd` is that in the first."""
    disks_hourly_usd: float
    addresses_hourly_usd: float
    requests_hourly_usd: float
    """This is for the bucket, if every node prints and logs steadily. The figures above are for the machines alone."""
    total_hourly_usd: float | None
    total_max_usd: float | None


@dataclass(frozen=True)
class Preview:
    prepared: Prepared
    resources: ResourcePlan
    violations: list[str]
    changes: list[ResourceChange] | None = None
    """What the engine would change."""

    @property
    def cost(self) -> Cost:
        plan, cloud = self.prepared.plan, self.prepared.cloud
        dearest, timings = plan.max_hourly_usd, cloud.timings
        late = max(WATCHDOG_TICK, timings.recheck + 3 * timings.tick)
        overrun = dearest and round(dearest * (timings.overdue + late) / 3600, 2)
        standing = self.resources.image_usd_per_month
        extras = cloud.prices.extras(plan.machine) if cloud.prices else Extras()
        parts = [round(usd * plan.vms, 4) for usd in (extras.disk, extras.address, extras.requests)]
        total = None if plan.hourly_usd is None else round(plan.hourly_usd + sum(parts), 4)
        worst = None if plan.max_usd is None else round(plan.max_usd + sum(parts) * self._most_hours, 2)
        disks, addresses, requests = parts
        return Cost(
            plan.hourly_usd,
            plan.max_usd,
            overrun,
            standing,
            plan.price_note,
            dearest,
            disks,
            addresses,
            requests,
            total,
            worst,
        )

    @property
    def _most_hours(self) -> float:
        """A cost limit lasts longest in the cheapest placement."""
        plan = self.prepared.plan
        cheapest = plan.vms * min((placement.hourly_usd or 0 for placement in plan.placements), default=0)
        hours = plan.spec.time_limit / 3600
        return min(hours, plan.spec.limits.cost / cheapest) if plan.spec.limits.cost and cheapest else hours

    @property
    def placements(self) -> list[dict[str, Any]]:
        plan, prices = self.prepared.plan, self.prepared.cloud.prices
        return [
            {
                **{name: getattr(placement, name) for name in ("zone", "region", "machine", "spot")},
                "purchase": plan.spec.resources.model_copy(update={"spot": placement.spot}).purchase,
                "gpus": str(gpus) if (gpus := plan.alternatives[placement.alternative].machine.gpus) else None,
                "node_hourly_usd": placement.hourly_usd and round(placement.hourly_usd, 4),
                "hourly_usd": placement.hourly_usd and round(placement.hourly_usd * plan.vms, 4),
                "traffic_usd_per_gb": prices.traffic_usd_per_gb(placement.region) if prices else 0.0,
            }
            for placement in plan.placements
        ]

    def as_json(self) -> dict[str, Any]:
        plan, resources = self.prepared.plan, self.resources
        document = {
            "name": plan.name,
            "cloud": plan.spec.cloud,
            "spec": plan.resolved_spec(),
            "resources": [
                {"stack": stack, "type": resource.type, "name": resource.name, "inputs": resource.inputs}
                for stack, of_stack in resources.stacks.items()
                for resource in of_stack
            ],
            "placements": self.placements,
            "fabric": plan.machine.fabric,
            "local_nvme_gb": plan.machine.local_disks and plan.machine.local_disks.gb,
            "recipe": plan.recipe and {"hash": plan.recipe.digest, "files": plan.recipe.files},
            "grants": [dataclasses.asdict(grant) for grant in resources.grants],
            "notes": resources.notes,
            "violations": self.violations,
            "plan_hash": plan.hash,
            "cost": dataclasses.asdict(self.cost),
        }
        if self.changes is not None:
            document["changes"] = [dataclasses.asdict(change) for change in self.changes]
        return document


def preview(prepared: Prepared, live: Progress | None = None, input_sizes: Mapping[str, int] | None = None) -> Preview:
    """This contacts no cloud, unless `live` is given. With `input_sizes`, it says if the inputs are slow to copy."""
    plan, cloud = prepared.plan, prepared.cloud
    placeholder = LaunchDetails(
        run_id(plan.name, "0" * SUFFIX_LENGTH), "you", PLACEHOLDER_TIME, cloud.self_delete, cloud.timings
    )
    resources = cloud.planner.of_launch(plan, bind(plan, placeholder)) if cloud.planner else ResourcePlan()
    if input_sizes is not None and (note := copy_note(plan, input_sizes)):
        resources = dataclasses.replace(resources, notes=[*resources.notes, note])
    changes = cloud.require(cloud.planner, "--live").changes(plan, resources, live) if live else None
    return Preview(prepared, resources, policy.violations(plan), changes)
