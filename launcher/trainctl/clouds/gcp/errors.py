"""Turns Google's errors, from a REST call or through Pulumi, into one message with a next step."""

import re
from collections.abc import Iterable

from trainctl.clouds.base import LaunchFailed
from trainctl.clouds.gcp.credentials import SIGN_IN
from trainctl.errors import CloudError, CredentialsRefused, TrainctlError
from trainctl.records.reasons import Reason

APIS = (
    "cloudresourcemanager",
    "cloudscheduler",
    "compute",
    "iam",
    "secretmanager",
    "serviceusage",
    "storage",
    "workflowexecutions",
    "workflows",
)
POLICY_ADVICE = {
    "compute.requireShieldedVm": "Set 'secure_boot: true' in the workspace file.",
    "compute.vmExternalIpAccess": "Set 'public_ips: false' in the workspace file, and give a 'subnet' with NAT.",
    "compute.trustedImageProjects": "Ask to have the image's project allowed, or set boot_image.base to one that is.",
    "gcp.resourceLocations": "Use only regions that it allows in the workspace file.",
    "iam.disableServiceAccountCreation": "Ask its administrator to lift it while the workspace is made.",
}


def enabling(apis: Iterable[str], project: str) -> str:
    return f"gcloud services enable --project {project} " + " ".join(f"{api}.googleapis.com" for api in apis)


def _refused_by_policy(message: str) -> str | None:
    if not (constraint := re.search(r"constraints/([\w.]*\w)", message)):
        return None
    advice = POLICY_ADVICE.get(constraint[1], "Ask the organisation's administrator for an exception.")
    return f"The organisation's policy {constraint[1]} refuses this. {advice}"


def explain(message: str, project: str, status: int = 0) -> TrainctlError:
    if re.search("RESOURCE_POOL_EXHAUSTED|does not have enough resources", message):
        return LaunchFailed(Reason.NO_CAPACITY, "The zone has no such machine free.")
    if refusal := _refused_by_policy(message):
        return CloudError(refusal)
    if disabled := re.search(r"([A-Z][\w ()]* API) has not been used in project|SERVICE_DISABLED", message):
        return CloudError(
            f"{disabled[1] or 'An API that trainctl needs'} is not enabled in the project {project}. "
            f"Run this, and try again in a few minutes:\n  {enabling(APIS, project)}"
        )
    if status == 401 or re.search(r"Error 401|invalid_grant|could not find default credentials", message):
        return CredentialsRefused(f"Google Cloud did not accept the credentials. {SIGN_IN}")
    right = re.search(r"(?i:permission)\W+([a-z]+\.\w+\.\w+)|\b([a-z]+\.\w+\.\w+)'? (?:permission|access)", message)
    if right and (status == 403 or "403" in message):
        return CloudError(
            f"You lack the permission {right[1] or right[2]} in the project {project}. "
            "Ask its administrator for it: docs/platform-teams.md lists the roles that trainctl needs."
        )
    return CloudError(f"Google Cloud, project {project}: {message.rstrip('.')}. Mend that, and try again.")


def allocation_failure(code: str, message: str, zone: str) -> LaunchFailed | None:
    """Says what a group's failure to create a VM means for the launch. Returns None if the next try may work."""
    message = message.rstrip(".")
    if "QUOTA" in code or re.search(r"Quota '\w+' exceeded", message):
        return LaunchFailed(Reason.QUOTA_EXCEEDED, f"{message}. Ask for more under IAM & Admin, Quotas.")
    if "RESOURCE_POOL_EXHAUSTED" in code or code == "UNSUPPORTED_OPERATION":
        return LaunchFailed(Reason.NO_CAPACITY, f"{zone} has no such machine free ({code}).")
    if re.search(r"(?i)reservation.* (available resources|insufficient|not have enough)", message):
        return LaunchFailed(Reason.NO_CAPACITY, f"The reservation in {zone} has no VM free.")
    if re.search("INTERNAL|RATE|UNAVAILABLE|NOT_READY", code):
        return None
    if refusal := _refused_by_policy(message):
        return LaunchFailed(Reason.BOOT_FAILED, refusal)
    return LaunchFailed(Reason.BOOT_FAILED, f"GCP could not create a VM: {message} ({code}).")
