"""A platform team's own Pulumi program: trainctl's workspace, and a bucket of data sets that its nodes may read.

Install trainctl with its extra `gcp`, run `pulumi config set project ID` and `pulumi up`. Researchers then launch with
the trainctl.workspace.yaml that is beside this file.
"""

import pulumi
import pulumi_gcp as gcp

from trainctl_infra.gcp.workspace import GcpWorkspace, GcpWorkspaceArgs

project, region = pulumi.Config().require("project"), "us-central1"

workspace = GcpWorkspace("workspace", GcpWorkspaceArgs(project, region, labels={"owner": "platform"}))

datasets = gcp.storage.Bucket(
    "datasets",
    project=project,
    name=f"{project}-datasets",
    location=region.upper(),
    uniform_bucket_level_access=True,
    public_access_prevention="enforced",
)
gcp.storage.BucketIAMMember(
    "nodes-read-datasets",
    bucket=datasets.name,
    role="roles/storage.objectViewer",
    member=pulumi.Output.concat("serviceAccount:", workspace.node_account),
)

pulumi.export("results", workspace.bucket)
