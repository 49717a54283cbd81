"""The checks of `doctor`, in the order in which each needs those before it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from trainctl.clouds.base import Check, Groups, Prices, Watchdogs
from trainctl.clouds.placing import settle
from trainctl.clouds.pulumi.image_builder import ImageBuilder
from trainctl.clouds.pulumi.stacks import Stacks
from trainctl.clouds.pulumi.vendor import AccountChecks, NoBuilder, VendorCapacity, WorkspaceConfig
from trainctl.errors import CloudError
from trainctl.plan.build import Plan
from trainctl.records import keys


@dataclass(frozen=True)
class PulumiPreflight:
    stacks: Stacks
    config: WorkspaceConfig
    capacity: VendorCapacity
    account_checks: AccountChecks
    images: ImageBuilder
    groups: Groups
    watchdogs: Watchdogs
    prices: Prices

    def before_launch(self, plan: Plan) -> Iterator[Check]:
        yield from self.account_checks.quick(plan)
        if self._must_bake(plan):
            yield self._builder(plan)

    def _must_bake(self, plan: Plan) -> bool:
        return plan.spec.boot_image.bake and not all(map(self.images.ready, plan.recipes))

    def before_bake(self) -> Iterator[Check]:
        return self.account_checks.of_workspace()

    def checks(self, plan: Plan | None) -> Iterator[Check]:
        self.stacks.require_sdk()
        from trainctl.clouds.pulumi.engine import engine_check

        account = self.stacks.account
        yield engine_check()
        account.sign_in()
        self.stacks.provider.engine_settings()
        yield Check("credentials", "ok", account.label)
        yield from self.account_checks.quick(plan)
        yield self.account_checks.rights()
        yield self._prices()
        if plan:
            settled = settle(plan, self.capacity)
            zones = ", ".join(dict.fromkeys(placement.zone for placement in settled.plan.placements))
            yield Check("machine", "ok", f"{settled.plan.machine.type} is offered in {zones}")
            yield from (Check("placements", "warning", warning) for warning in settled.warnings)
            yield settled.quota
        else:
            yield self.capacity.quota(None)
        if not plan or self._must_bake(plan):
            yield self._builder(plan)
        yield from self._workspace()

    def _prices(self) -> Check:
        try:
            self.prices.refresh()
        except CloudError as error:
            return Check("prices", "warning", f"Estimates and cost limits will use older prices. {error}")
        return Check("prices", "ok", "today's list prices can be read")

    def _builder(self, plan: Plan | None) -> Check:
        try:
            builder = self.capacity.builders(self.capacity.builder_zone(plan.spec) if plan else "")[0]
        except NoBuilder as error:
            return Check("builder", "failed" if plan else "warning", str(error))
        return Check("builder", "ok", f"images are baked on {builder.machine} in {builder.zone}")

    def _workspace(self) -> Iterator[Check]:
        account = self.stacks.account
        if self.stacks.state.applied_settings() is None:
            yield Check("workspace", "warning", "It does not exist yet. The first launch, or 'workspace up', makes it.")
            return
        self.stacks.state.require_settings(self.config.applied_settings, account.label)
        account.bucket.folders(keys.RUNS)
        yield Check("workspace", "ok", account.bucket.url)
        if why := self.stacks.state.why_no_failover(self.config.allows_failover, self.config.cloud):
            yield Check("failover", "warning", f"Runs cannot wait for VMs or move. {why}")
        yield from self.account_checks.of_workspace()
        for run_id in self.groups.placements_by_run():
            if account.bucket.exists(keys.RunKeys(run_id).lease):  # the others are builders, or another workspace's
                check = self.watchdogs.check(run_id)
                yield replace(check, status="ok" if check.status == "ok" else "warning")
