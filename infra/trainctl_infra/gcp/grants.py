"""Lists the IAM bindings in a captured graph, and says in words what each allows."""

from collections.abc import Sequence

from trainctl_infra.graph import Grant, Resource

_WORDS = {
    "roles/storage.objectUser": "read, write and delete every run's files in the bucket",
    "roles/storage.objectViewer": "read the bucket's objects, for the leases",
    "roles/storage.objectCreator": "add objects to the bucket, to record a run's moves. It cannot change or delete any",
    "compute.instanceGroupManagers.get": "count the VMs of any managed instance group in the project",
    "compute.instanceGroupManagers.update": "resize or change any such group, to move a run between its placements",
    "roles/workflows.invoker": "start any workflow in the project (GCP has no narrower grant)",
    "compute.instanceGroupManagers.delete": (
        "delete any managed instance group in the project (GCP cannot limit this to one group)"
    ),
    "compute.instanceGroups.delete": "delete the instance group that goes with it",
    "secretmanager.versions.access": "read the secrets of every run",
    "secretmanager.secrets.delete": "delete them",
    "cloudscheduler.jobs.delete": "delete any Cloud Scheduler job in the project, for its own timers",
}


def grants(resources: Sequence[Resource]) -> list[Grant]:
    """A role or permission that has no words raises KeyError: no grant may go unexplained."""
    custom = {
        f"projects/{role.inputs['project']}/roles/{role.inputs['roleId']}": role.inputs["permissions"]
        for role in resources
        if role.type.endswith(":IAMCustomRole")
    }
    bound = []
    for binding in (resource.inputs for resource in resources if resource.type.endswith("IAMMember")):
        scope = f"gs://{binding['bucket']}" if "bucket" in binding else f"projects/{binding['project']}"
        words = "; ".join(_WORDS[right] for right in custom.get(binding["role"], [binding["role"]]))
        if "condition" in binding:
            words += f" ({binding['condition']['description']})"
        bound.append(Grant(binding["member"].removeprefix("serviceAccount:"), binding["role"], scope, words))
    return sorted(bound, key=lambda grant: (grant.member, grant.scope, grant.role))
