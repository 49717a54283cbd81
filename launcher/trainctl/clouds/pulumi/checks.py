"""What both vendors' checks of an account have in common."""

from collections.abc import Callable, Sequence

from trainctl.clouds.base import Check
from trainctl.errors import CloudError, CredentialsRefused


def attempted(name: str, check: Callable[[], Check]) -> Check:
    """What cannot be read refuses nothing: the cloud itself will."""
    try:
        return check()
    except CredentialsRefused:
        raise
    except CloudError as error:
        return Check(name, "warning", f"The {name} could not be checked. {error}")


def verdict(name: str, faults: Sequence[str], doubts: Sequence[str], fine: str) -> Check:
    if faults or doubts:
        return Check(name, "failed" if faults else "warning", " ".join([*faults, *doubts]))
    return Check(name, "ok", fine)


def rights_verdict(lacking_for_runs: Sequence[str], lacking_for_workspace: Sequence[str]) -> Check:
    if lacking := ", ".join(lacking_for_runs):
        return Check("rights", "failed", f"You lack {lacking}. See docs/platform-teams.md.")
    if lacking := ", ".join(lacking_for_workspace):
        return Check("rights", "warning", f"You may launch, but not make the workspace: {lacking}.")
    return Check("rights", "ok", "you may launch runs and make the workspace")


def bucket_settings(url: str, is_locked: bool, has_soft_delete: bool, has_versions: bool) -> Check:
    faults, doubts = [], []
    if is_locked:
        faults.append(f"{url} has a retention policy, so no heartbeat could be overwritten. Use another bucket.")
    if kept := [name for name, is_on in (("soft delete", has_soft_delete), ("versioning", has_versions)) if is_on]:
        doubts.append(
            f"{url} has {' and '.join(kept)}, so it bills for every checkpoint that was pruned or overwritten. "
            "Turn that off, or use another bucket."
        )
    return verdict("bucket", faults, doubts, f"{url} keeps nothing that is deleted")


def watchdog_missing(run_id: str) -> Check:
    text = f"{run_id} has no watchdog at work, so nothing would delete its VMs if their agents failed."
    return Check("watchdog", "failed", text)


def watchdog_tick(run_id: str, has_ticked: bool, fault: str | None) -> Check:
    if fault:
        text = (
            f"The last tick of {run_id}'s watchdog failed: {fault.rstrip('.')}. A new grant takes minutes to work, so "
            "look again with 'trainctl doctor'. While this lasts, the run may neither move nor be deleted for you."
        )
        return Check("watchdog", "warning", text)
    return Check("watchdog", "ok", f"{run_id}: " + ("its last tick worked" if has_ticked else "it has not ticked yet"))
