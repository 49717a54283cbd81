"""Maps each of our resources to Terraform's google provider."""

import base64
import json
from typing import Any

from trainctl_infra.export.hcl import Block, Expr, TextFile, call
from trainctl_infra.export.mapping import Computed, Dropped, Kind, TerraformProvider
from trainctl_infra.graph import Resource


def _metadata(metadata: dict[str, Any], resource: Resource) -> object:
    return metadata | {"user-data": TextFile("cloud-init.yaml", metadata["user-data"])}


def _timer_body(body: str, resource: Resource) -> object:
    argument = json.loads(json.loads(base64.b64decode(body))["argument"])
    return call("base64encode", call("jsonencode", {"argument": call("jsonencode", argument)}))


PROVIDER = TerraformProvider(
    "google",
    "~> 7.33",
    Block(project=Expr("var.project")),
    {
        "Bucket": Kind("google_storage_bucket", "storage", {"lifecycleRules": "lifecycle_rule"}),
        "BucketObject": Kind(
            "google_storage_bucket_object",
            "uploads",
            {
                "source": Computed("source", lambda asset, _: Expr(f'"${{path.module}}/{asset["path"]}"')),
                "content": Computed("content", lambda text, of: TextFile(f"{of.name.partition('-')[2]}.json", text)),
            },
            added={"lifecycle": [Block(ignore_changes=[Expr("content"), Expr("detect_md5hash")])]},
        ),
        "Secret": Kind("google_secret_manager_secret", "uploads"),
        "SecretVersion": Kind(
            "google_secret_manager_secret_version",
            "uploads",
            {"secretData": "secret_data_wo"},
            added={"secret_data_wo_version": 1},
        ),
        "Network": Kind("google_compute_network", "network"),
        "Subnetwork": Kind("google_compute_subnetwork", "network"),
        "Firewall": Kind("google_compute_firewall", "network", {"allows": "allow"}),
        "Account": Kind("google_service_account", "access"),
        "IAMCustomRole": Kind("google_project_iam_custom_role", "access"),
        "IAMMember": Kind("google_project_iam_member", "access"),
        "BucketIAMMember": Kind("google_storage_bucket_iam_member", "access"),
        "ServiceIdentity": Dropped(
            "Only the beta provider has it. In a project that has never had a workflow, first run "
            "'gcloud beta services identity create --service workflows.googleapis.com'"
        ),
        "Workflow": Kind(
            "google_workflows_workflow",
            "watchdog",
            {
                "sourceContents": Computed(
                    "source_contents", lambda text, of: TextFile(f"{of.name.partition('-')[2]}.yaml", text)
                )
            },
        ),
        "Job": Kind("google_cloud_scheduler_job", "watchdog", {"body": Computed("body", _timer_body)}),
        "ResourcePolicy": Kind("google_compute_resource_policy", "nodes"),
        "InstanceTemplate": Kind(
            "google_compute_instance_template",
            "nodes",
            {
                "disks": "disk",
                "guestAccelerators": "guest_accelerator",
                "networkInterfaces": "network_interface",
                "accessConfigs": "access_config",
                "metadata": Computed("metadata", _metadata),
                "resourcePolicies": Computed("resource_policies", lambda policy, _: [policy]),
                "preemptionNoticeDuration": Dropped(
                    "The provider lacks it, so a preempted node has at most 30 s to save, and not 120 s more"
                ),
            },
        ),
        "ResizeRequest": Kind("google_compute_resize_request", "nodes"),
        "InstanceGroupManager": Kind(
            "google_compute_instance_group_manager",
            "nodes",
            {"versions": "version"},
            added={"lifecycle": [Block(ignore_changes=[Expr("target_size")])]},
        ),
    },
)
