"""What a spec and a workspace make of their zones, GPUs and limits, before anything is created."""

import json
from pathlib import Path

import pytest
import yaml

from trainctl.plan.placements import affordable
from trainctl.records.placements import Placement, split_group_name
from trainctl_infra.gcp.names import failover_ranges

DEADLINE = {"finish_by": "36h", "training_time": "24h"}
SPOT = {"gpus": "h100:8", "spot": True}


def write(workspace=(), **spec):
    Path("spec.yaml").write_text(yaml.safe_dump({"cloud": "gcp", "run": "true", **spec}))
    Path("trainctl.workspace.yaml").write_text(yaml.safe_dump(dict(workspace)))


def listed(preview, *keys):
    return [tuple(placement[key] for key in keys) for placement in preview["placements"]]


def of_kind(preview, kind):
    return [resource["inputs"] for resource in preview["resources"] if resource["type"].endswith(f":{kind}")]


def test_by_default_a_run_may_use_every_zone_of_its_region_and_no_other(cli):
    write(resources=SPOT | {"nodes": 2})
    preview = cli("preview", "--json").json()
    assert listed(preview, "zone", "hourly_usd", "traffic_usd_per_gb") == [
        (f"us-central1-{z}", 101.22, 0) for z in "abcf"
    ]
    assert [group["targetSize"] for group in of_kind(preview, "InstanceGroupManager")] == [0] * 4
    assert len(of_kind(preview, "InstanceTemplate")) == 1


def test_alternatives_and_regions_multiply_in_order_of_preference(cli):
    workspace = {"gcp": {"failover_regions": ["europe-west4"]}}
    write(workspace, zones=["us-central1-a", "europe-west4-b"], resources=SPOT | {"gpus": ["h100:8", "a100-80gb:8"]})
    preview = cli("preview", "--json").json()
    assert listed(preview, "gpus", "zone", "traffic_usd_per_gb") == [
        ("h100:8", "us-central1-a", 0),
        ("h100:8", "europe-west4-b", 0.05),
        ("a100-80gb:8", "us-central1-a", 0),
        ("a100-80gb:8", "europe-west4-b", 0.05),
    ]
    assert preview["spec"]["resources"]["gpus"] == ["h100:8", "a100-80gb:8"]
    subnets = {subnet["region"]: subnet["ipCidrRange"] for subnet in of_kind(preview, "Subnetwork")}
    assert (len(set(subnets.values())), subnets["us-central1"]) == (2, "10.128.0.0/20")
    assert "$0.05 a GB" in cli("preview").out


def test_azure_gets_a_network_and_a_replica_in_each_region(cli):
    write({"azure": {"failover_regions": "westus2"}}, cloud="azure", zones=[2, "westus2"], resources={"gpus": "t4"})
    preview = cli("preview", "--json").json()
    sets = of_kind(preview, "VirtualMachineScaleSet")
    assert [(one["location"], one.get("zones"), one["sku"]["capacity"]) for one in sets] == [
        ("eastus", ["2"], 0),
        ("westus2", None, 0),
    ]
    assert [network["location"] for network in of_kind(preview, "VirtualNetwork")] == ["eastus", "westus2"]
    assert len(of_kind(preview, "GalleryImageVersion")[0]["publishingProfile"]["targetRegions"]) == 2
    assert of_kind(preview, "AutoscaleSetting") == []


def test_gpus_that_need_different_images_get_one_each(cli):
    write(zones=["us-central1-a"], resources={"gpus": ["t4", "v100"]})
    preview = cli("preview", "--json").json()
    booted = {
        template["disks"][0]["sourceImage"].rpartition("/")[2] for template in of_kind(preview, "InstanceTemplate")
    }
    assert booted == {image["name"] for image in of_kind(preview, "Image")}
    assert (len(booted), preview["cost"]["max_usd"]) == (2, None)


@pytest.mark.parametrize("target", ["terraform", "pulumi"])
def test_an_export_has_every_placement_and_each_ones_recipe(cli, target):
    write(zones=["us-central1-a", "us-central1-b"], resources={"gpus": ["t4", "v100"]})
    cli("export", "--to", target, "-o", "out")
    (job,) = Path("out/files").glob("job.json*")
    assert len(json.loads(job.read_text())["failover"]["placements"]) == 4
    assert len({path.read_text() for path in Path("out/files").glob("cloud-init*")}) == 2
    assert "`zone_2`" in Path("out/README.md").read_text()


def test_the_worst_case_is_that_of_the_dearest_placement(cli):
    write(resources=SPOT, failover=DEADLINE)
    preview = cli("preview", "--json").json()
    assert [spot for (spot,) in listed(preview, "spot")] == [True] * 4 + [False] * 4
    assert (preview["spec"]["limits"]["time"], preview["cost"]["max_usd"]) == ("39h36m", round(39.6 * 88.49, 2))
    assert cli("preview", "--json", "--set", "limits.cost=900").json()["cost"]["max_usd"] == 900


def test_max_price_leaves_out_a_gpu_and_says_so_but_not_the_fallback(cli):
    write(resources=SPOT | {"gpus": ["h100:8", "a100-80gb:8"]}, failover=DEADLINE | {"max_price": 30})
    result = cli("preview", "--json")
    assert {gpus for gpus, spot in listed(result.json(), "gpus", "spot") if spot} == {"a100-80gb:8"}
    assert ("a3-highgpu-8g is left out on spot" in result.err, (False,) in listed(result.json(), "spot")) == (
        True,
        True,
    )


@pytest.mark.parametrize(
    ("workspace", "spec", "warning"),
    [
        ({}, {"failover": DEADLINE | {"finish_by": "25h"}}, "To try spot, allow more than 25h4m48s"),
        ({}, {"failover": DEADLINE, "limits": {"cost": 2000}}, "would cost $2,124 on demand"),
        ({}, {"failover": {"training_time": "24h"}}, "no effect without"),
        ({"gcp": {"failover": False}}, {}, "a2-ultragpu-8g is left out, as this workspace"),
    ],
)
def test_settings_that_cannot_have_their_effect_get_a_warning(cli, workspace, spec, warning):
    resources = SPOT | {"gpus": ["h100:8", "a100-80gb:8"]}
    write(resources=resources, failover=DEADLINE, run="torchrun train.py")
    Path("train.py").touch()
    assert "warning" not in cli("validate").err.lower()
    write(workspace, resources=resources, **spec)
    assert warning in cli("validate").err


def test_by_default_a_zone_may_cost_twice_the_cheapest():
    zones = [Placement(0, zone, hourly_usd=price) for zone, price in {"a": 20.1, "b": 20, "c": 10}.items()]
    assert [placement.zone for placement in affordable(zones, None)] == ["c", "b"]


def test_too_many_default_zones_are_cut_and_each_kind_keeps_some(cli):
    write({"gcp": {"failover_regions": [f"us-west{n}" for n in range(1, 9)]}}, resources=SPOT, failover=DEADLINE)
    result = cli("preview", "--json")
    assert [spot for (spot,) in listed(result.json(), "spot")] == [True] * 16 + [False] * 16
    assert "There are 56 placements, and this run may have 32" in result.err


@pytest.mark.parametrize("settings", [{"external": True}, {"bucket": "acme-runs"}, {"failover": False}])
def test_without_the_rights_a_run_has_one_group_as_before(cli, settings):
    write({"gcp": settings}, resources=SPOT | {"gpus": ["h100:8", "a100-80gb:8"]}, limits={"cost": 50.61})
    preview = cli("preview", "--json").json()
    assert [group["targetSize"] for group in of_kind(preview, "InstanceGroupManager")] == [1]
    assert not any("resize" in grant["description"] for grant in preview["grants"])
    assert "1h (from limits.cost)" in cli("preview").out


@pytest.mark.parametrize(
    ("workspace", "spec", "message"),
    [
        ({}, {"resources": {"gpus": ["h100:8", "a100:4"]}}, "the same count"),
        ({}, {"resources": {"gpus": ["t4", "t5"]}}, "no GPU called 't5'"),
        ({}, {"zones": ["us-east4-a"]}, "list it under failover_regions"),
        ({}, {"resources": SPOT, "failover": {"max_price": 1}}, "the cheapest node costs $50.61"),
        ({}, {"resources": SPOT, "failover": {"finish_by": "36h"}}, "training_time: 24h"),
        ({}, {"resources": SPOT, "failover": DEADLINE | {"finish_by": "20h"}}, "the job itself takes 24h"),
        ({}, {"resources": SPOT, "failover": DEADLINE, "limits": {"time": "24h"}}, "before failover.finish_by"),
        ({}, {"failover": DEADLINE}, "Add 'spot: true'"),
        ({}, {"resources": SPOT | {"gpus": "h200:8"}, "failover": DEADLINE}, "is not sold on demand"),
        ({"gcp": {"external": True}}, {"resources": SPOT, "failover": DEADLINE}, "may not move runs"),
        ({}, {"zones": [f"us-central1-a{n}" for n in range(33)]}, "a run may have 32"),
        ({"gcp": {"region": "us-west1", "failover_regions": ["us-west1"]}}, {}, "the workspace's own region"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(cli, workspace, spec, message):
    write(workspace, **spec)
    assert message in cli("validate", code=2).err


def test_a_policy_of_spot_only_refuses_a_deadline(cli):
    write({"policy": {"require_spot": True}}, resources=SPOT, failover=DEADLINE)
    assert "policy.require_spot: failover.finish_by" in cli("up", "--yes", code=2).err


def test_alternatives_can_be_set_from_the_command_line(cli):
    write()
    assert cli("validate", "--json", "--set", "resources.gpus=[t4, l4]").json()["resources"]["gpus"] == ["t4:1", "l4:1"]


def test_a_run_named_like_a_placement_is_not_taken_for_one():
    assert split_group_name("tc-exp-p2-p2345678") == ("tc-exp-p2-p2345678", 0)
    assert split_group_name("tc-exp-p2-p2345678-l3-p11") == ("tc-exp-p2-p2345678-l3", 11)


def test_regions_never_share_addresses():
    assert len(set(failover_ranges(f"region-{n}" for n in range(200)).values())) == 200
