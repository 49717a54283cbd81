"""Google's real provider, which Pulumi's wraps, applies the export to the simulated cloud."""

import contextlib
import json

import pytest

from tests.simcloud.gcp.resource_api import ResourceApi
from tests.support.clouds import on
from tests.support.judges import Tofu
from tests.support.waiting import until
from trainctl_infra.gcp import terraform
from trainctl_infra.gcp.outputs import known_outputs


def camel(name):
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))


@pytest.mark.long
@on("gcp", with_workspace=False)
@pytest.mark.parametrize(
    ("resources", "unused"),
    [
        ({"machine": "n2-standard-2", "spot": True}, "google_compute_resize_request"),
        ({"gpus": "t4", "flex_start": True}, "google_compute_resource_policy"),
    ],
    ids=["spot", "flex-start"],
)
@pytest.mark.first
def test_tofu_applies_trains_and_destroys_and_the_providers_ids_are_those_that_recovery_expects(
    user, cloud, tmp_path, resources, unused
):
    user.env["TOKEN"] = "s3cr3t-value"
    script = 'echo "${#TOKEN}"; torchrun train.py'
    train = "import torch.distributed as d; d.init_process_group('gloo'); print(d.get_world_size()); d.barrier()"
    user.spec(script, {"train.py": train}, nodes=2, resources=resources, secrets="TOKEN", zones=["us-central1-a"])
    user.run("export", "--to", "terraform", "-o", tmp_path / "out")
    with contextlib.closing(ResourceApi(cloud)) as api:
        tofu = Tofu(tmp_path / "out")
        tofu.env |= api.env | {"TF_VAR_secret_TOKEN": user.env["TOKEN"], "TF_VAR_project": cloud.project}
        tofu("apply", "-auto-approve")
        made = json.loads(tofu("show", "-json"))["values"]["root_module"]["resources"]
        run_id = json.loads(tofu("output", "-json"))["run_id"]["value"]
        until(lambda: not cloud.billing())
        assert user.json("status", run_id)["state"] == "succeeded"
        assert {"12", "2"} <= set(user.logs(run_id))

        kinds = {kind.type: name for name, kind in terraform.PROVIDER.kinds.items() if hasattr(kind, "type")}
        ids = {}
        for resource in (one for one in made if one["type"] in kinds):
            inputs = {camel(name): value for name, value in resource["values"].items() if value}
            inputs |= {"condition": inputs["condition"][0]} if "condition" in inputs else {}
            if "bucket" in inputs:  # the provider writes its own form of it back
                inputs["bucket"] = inputs["bucket"].removeprefix("b/")
            ids[resource["address"]] = known_outputs(kinds[resource["type"]], inputs)["id"], resource["values"]["id"]
        assert kinds.keys() - {one["type"] for one in made} == {unused}
        # A version's id has the project's number. Only an export makes one, and trainctl recovers no export.
        differing = {address for address, (expected, real) in ids.items() if expected != real}
        assert {address.partition(".")[0] for address in differing} <= {"google_secret_manager_secret_version"}, ids

        for blobs in cloud.storage.buckets.values():
            blobs.clear()  # as the README says, the results must be taken out first
        tofu("destroy", "-auto-approve")
    assert cloud.kinds() == ["ServiceIdentity"]
