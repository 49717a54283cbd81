"""From a loaded spec to a plan, with every fault at once. It walks no workdir, and asks a cloud only for prices."""

import dataclasses

from trainctl.clouds import open_cloud
from trainctl.clouds.base import Cloud, Prices
from trainctl.errors import CloudError
from trainctl.launch.scripts import editable_install_warnings, script_warnings
from trainctl.plan import failover, inputs, purchase
from trainctl.plan.build import Alternative, Plan
from trainctl.plan.environment import environment_for
from trainctl.plan.placements import trimmed
from trainctl.plan.recipe import recipe_for
from trainctl.spec.load import Loaded
from trainctl.system.home import home
from trainctl.system.progress import Progress


def check(
    loaded: Loaded, progress: Progress, like: Cloud | None = None, live_prices: bool = False
) -> tuple[Plan, Cloud]:
    """Raises every fault of the spec at once. On the same cloud as `like`, the account is that one's."""
    problems = [*purchase.problems(loaded.spec), *inputs.problems(loaded.spec)]
    address = like.account.address if like and like.name == loaded.spec.cloud else None
    cloud = open_cloud(loaded.spec.cloud, loaded.workspace, address)
    spec, alternatives = loaded.spec, []
    if cloud.prices:
        cloud.prices.check_own_prices()
        if live_prices and not loaded.document.faults:
            _refresh_prices(cloud, cloud.prices, progress)
    for resources in spec.resources.alternatives():
        if machine := cloud.machines.choose(spec.model_copy(update={"resources": resources}), problems):
            if cloud.prices:
                machine = machine.priced(cloud.prices.quotes(machine.type, machine.gpus), resources.spot)
            alternatives.append(Alternative(machine, recipe_for(spec, loaded.dependencies, machine, problems)))
    plan, wanted = None, []
    if alternatives:
        distinct = tuple({(one.machine.type, one.machine.gpus): one for one in alternatives}.values())
        moves = cloud.allows_failover and not (spec.resources.flex_start and distinct[0].recipe)
        environment = environment_for(
            spec, loaded.dependencies, bool(distinct[0].recipe), home() / "cache/environments"
        )
        requirements = loaded.dependencies.requirements
        plan = Plan(spec, loaded.workspace, cloud.policy, distinct, moves, (), requirements, environment=environment)
        wanted = plan.placements_in([cloud.machines.zones(spec)] * len(distinct))
        most = plan.max_placements
        plan = dataclasses.replace(plan, placements=trimmed(wanted, lambda some: len(some) <= most))
        problems += [*plan.problems(), *failover.problems(plan, wanted), *cloud.machines.problems(plan)]
    loaded.raise_faults(problems)
    assert plan
    for note in plan.machine.notes:
        progress.note(note)
    warnings = [*loaded.document.warnings, *plan.warnings(), *failover.warnings(plan, wanted, cloud.timings)]
    warnings += [*purchase.warnings(spec), *editable_install_warnings(plan)]
    if not loaded.is_stored:
        warnings += script_warnings(spec, loaded.workdir)
    for warning in warnings:
        progress.warn(warning)
    return plan, cloud


def _refresh_prices(cloud: Cloud, prices: Prices, progress: Progress) -> None:
    try:
        cloud.account.sign_in()
    except CloudError:  # the launch says so, after any faults of the spec
        return
    try:
        prices.refresh()
    except CloudError as error:
        progress.warn(f"Today's prices could not be read, so older ones are used. {error}")
