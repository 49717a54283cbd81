"""Whether the organisation's policies allow what a launch would create."""

from typing import Any

from trainctl.clouds.base import Check
from trainctl.clouds.gcp import images
from trainctl.clouds.gcp.account import GcpAccount
from trainctl.clouds.gcp.errors import POLICY_ADVICE
from trainctl.clouds.pulumi.checks import verdict
from trainctl.clouds.pulumi.state import StateBucket
from trainctl.plan.build import Plan
from trainctl.store.bucket import in_parallel

_CONTINENTS = {"us": "us-", "eu": "europe-", "europe": "europe-", "asia": "asia-", "australia": "australia-"}
"""These groups of locations hold only regions whose names begin so."""


def check_policies(account: GcpAccount, plan: Plan | None) -> Check:
    api, config = account.api, account.config
    policies = dict(zip(POLICY_ADVICE, in_parallel(api.effective_policy, POLICY_ADVICE), strict=True))

    def is_enforced(constraint: str) -> bool:
        return bool(policies[constraint].get("booleanPolicy", {}).get("enforced"))

    def listed(constraint: str) -> dict[str, Any]:
        return dict(policies[constraint].get("listPolicy", {}))

    bases = [recipe.base for recipe in plan.recipes] if plan else [images.PLAIN]
    publishers = {"/".join(images.candidates(base, config.project)[0].split("/")[:2]) for base in bases}
    addresses, needs_accounts = listed("compute.vmExternalIpAccess"), not config.settings.external
    refusing = {
        "compute.requireShieldedVm": is_enforced("compute.requireShieldedVm") and not config.settings.secure_boot,
        # A list names single VMs, and none of ours can be on it.
        "compute.vmExternalIpAccess": config.settings.public_ips
        and bool(addresses.get("allValues") == "DENY" or addresses.get("allowedValues")),
        "compute.trustedImageProjects": any(
            _forbids(listed("compute.trustedImageProjects"), project) for project in publishers
        ),
        "gcp.resourceLocations": any(_forbids(listed("gcp.resourceLocations"), region) for region in config.regions),
        "iam.disableServiceAccountCreation": is_enforced("iam.disableServiceAccountCreation")
        and needs_accounts
        and StateBucket(account.state_bucket, account.timings).applied_settings() is None,
    }
    faults = [
        f"The organisation's policy {constraint} would refuse the launch. {POLICY_ADVICE[constraint]}"
        for constraint, refuses in refusing.items()
        if refuses
    ]
    return verdict("policies", faults, [], f"none of the {len(refusing)} that trainctl knows is in the way")


def _forbids(policy: dict[str, Any], value: str) -> bool:
    """Says whether a policy with a list surely forbids the value."""
    allowed, denied = (
        [one.removeprefix("is:") for one in policy.get(key, ())] for key in ("allowedValues", "deniedValues")
    )
    names = {value, f"in:{value}-locations"}
    if policy.get("allValues") == "DENY" or names.intersection(denied):
        return True
    if not allowed or names.intersection(allowed):
        return False
    return not any(_may_hold(one, value) for one in allowed)


def _may_hold(group: str, value: str) -> bool:
    if group.startswith("under:"):
        return True
    place = group.removeprefix("in:").removesuffix("-locations")
    if not group.startswith("in:") or place[-1].isdigit():  # it is one value, or one region
        return False
    continent = _CONTINENTS.get(place)
    return continent is None or value.startswith(continent)
