"""What a preview holds for reservations, flex-start, fabrics and local NVMe, by the vendors' schemas and rules."""

import pytest

from tests.simcloud.azure import rules as azure_rules
from tests.simcloud.gcp import kinds, rules
from tests.support.previews import inputs
from trainctl.clouds.azure.catalog import CATALOG as AZURE
from trainctl.clouds.gcp.catalog import CATALOG as GCP

CLOUD = "gcp"
WITH_GPUS = [offer for offer in GCP.offers if offer.gpus]


def judged(found):
    """Returns the first group's template, once Google's rules have taken every group."""
    by_id = {}
    for resource in (one for one in found["resources"] if one["type"].startswith("gcp:compute/")):
        by_id[kinds.KINDS[resource["type"]].id.format(**resource["inputs"])] = resource["inputs"]
    firewalls = dict(enumerate(inputs(found, "Firewall")))
    for group in inputs(found, "InstanceGroupManager"):
        template = by_id[group["versions"][0]["instanceTemplate"]]
        rules.check_template(template)
        rules.check_group(group, template)
        if len(template["networkInterfaces"]) > 1:
            rules.check_networks(group["zone"], template, by_id, by_id, firewalls)
        for request in inputs(found, "ResizeRequest"):
            rules.check_request(request, group, template)
    return inputs(found, "InstanceTemplate")[0]


@pytest.mark.parametrize("offer", WITH_GPUS, ids=lambda offer: f"{offer.machine}-{offer.gpus}")
def test_every_gcp_machine_by_flex_start_and_reserved_with_its_nvme(preview, cli, offer):
    disk = ", disk_type: local-ssd" if offer.local_disks else ""
    wanted = f"machine: {offer.machine}, gpus: '{offer.gpus}', nodes: 2{disk}"
    found = preview(f"resources={{{wanted}, flex_start: true}}", "limits.time=3h")
    template, (request,), (group,) = (
        judged(found),
        inputs(found, "ResizeRequest"),
        inputs(found, "InstanceGroupManager"),
    )
    assert (group["targetSize"], request["resizeBy"], request["requestedRunDuration"]) == (0, 2, {"seconds": "11400"})
    assert 375 * rules.hardware(template, ()).nvme_disks == (found["local_nvme_gb"] or 0)

    if offer.machine.startswith("a3-highgpu") and offer.gpus.number < 8:
        assert "has no reservations of" in cli("preview", f"--set=resources={{{wanted}, reservation: a}}", code=2).err
        return
    template = judged(preview(f"resources={{{wanted}, reservation: ours}}", "zones=us-central1-a"))
    assert template["reservationAffinity"]["specificReservation"]["values"] == ["ours"]
    is_bound = offer.machine.startswith(("a3-ultragpu", "a4-"))
    assert template["scheduling"]["provisioningModel"] == ("RESERVATION_BOUND" if is_bound else "STANDARD")


@pytest.mark.parametrize("offer", AZURE.offers, ids=lambda offer: offer.machine)
def test_every_azure_size_is_reserved_or_refused(preview, cli, offer):
    wanted = f"resources={{machine: {offer.machine}, nodes: 2, reservation: ours}}"
    assert bool(offer.local_disks) == bool(azure_rules.hardware(offer.machine).nvme_disks)
    if "_ND" in offer.machine or "H100" in offer.machine:
        preview(cloud="azure")
        assert "has no capacity reservations for" in cli("preview", "--set", wanted, code=2).err
        return
    for scale_set in inputs(preview(wanted, cloud="azure"), "VirtualMachineScaleSet"):
        azure_rules.check_scale_set(scale_set)
        assert (
            scale_set["virtualMachineProfile"]["capacityReservation"]["capacityReservationGroup"]["id"][-5:] == "/ours"
        )


@pytest.mark.parametrize(
    ("machine", "fabric", "interfaces", "networks"),
    [("a3-megagpu-8g", "tcpxo", 9, 8), ("a3-ultragpu-8g", "roce", 10, 3), ("a4-highgpu-8g", "roce", 10, 3)],
)
def test_a_fabric_in_two_zones_of_two_regions(preview, machine, fabric, interfaces, networks):
    wanted = f"resources={{machine: {machine}, nodes: 2, spot: true}}"
    found = preview(wanted, "zones=[us-central1-a, us-east4-b]", workspace="gcp: {failover_regions: [us-east4]}")
    own = [one for one in found["resources"] if one["type"].endswith(":Network") and one["stack"] == "run"]
    assert (found["fabric"], len(judged(found)["networkInterfaces"]), len(own)) == (fabric, interfaces, networks)


@pytest.mark.parametrize(
    ("resources", "workspace", "note"),
    [
        ("gpus: 'h100:8', nodes: 4", "", "GPUDirect-TCPX needs a kernel"),
        ("machine: a3-megagpu-8g, nodes: 2", "gcp: {subnet: ml}", "a supplied subnet"),
        ("machine: a3-megagpu-8g, nodes: 2", "gcp: {secure_boot: true}", "Secure Boot"),
        ("machine: a3-megagpu-8g, nodes: 2, fabric: none", "", None),
        ("machine: a3-megagpu-8g, nodes: 1", "", None),
    ],
)
def test_without_its_fabric_a_run_has_one_interface_and_the_preview_says_why(preview, resources, workspace, note):
    found = preview(f"resources={{{resources}}}", workspace=workspace)
    assert (found["fabric"], len(judged(found)["networkInterfaces"])) == (None, 1)
    assert [note in text for text in found["notes"] if "one network interface" in text] == ([True] if note else [])


@pytest.mark.parametrize(
    ("resources", "gb"),
    [
        ("gpus: 'h100:8', disk: 6000", 6000),
        ("gpus: 'h100:8', disk: 6001", None),
        ("gpus: 'h100:8', disk_type: pd-ssd", None),
        ("gpus: t4", None),
        ("gpus: t4, disk_type: local-ssd, disk: 1000", 1125),
    ],
)
def test_nvme_is_used_where_there_is_enough_and_the_boot_disk_is_then_small(preview, resources, gb):
    found = preview(f"resources={{{resources}}}")
    assert found["local_nvme_gb"] == gb
    assert (judged(found)["disks"][0]["diskSizeGb"] > 1000) == ("6001" in resources)


@pytest.mark.parametrize(
    ("cloud", "fields", "cause"),
    [
        ("gcp", "resources: {gpus: t4, spot: true, reservation: a}", "no cloud combines this with 'spot'"),
        ("gcp", "resources: {gpus: t4, flex_start: true, reservation: a}", "no cloud combines"),
        ("gcp", "resources: {flex_start: true}", "only for machines with GPUs"),
        ("gcp", "resources: {gpus: t4, flex_start: true}\nlimits: {time: 8d}", "at most 7d"),
        ("gcp", "resources: {gpus: [t4, l4], flex_start: true}", "one kind of machine"),
        ("gcp", "resources: {gpus: a100, nodes: 2, flex_start: true, placement: compact}", "cannot place"),
        ("gcp", "resources: {gpus: t4, reservation: a, reservation_bound: true}", "model only for"),
        ("gcp", "resources: {gpus: t4, reservation: 'My one'}", "is not a GCP reservation"),
        ("gcp", "resources: {gpus: l4, disk_type: local-ssd, disk: 9000}", "GB of local NVMe"),
        ("azure", "resources: {gpus: t4, flex_start: true}", "Azure has no flex-start"),
        ("azure", "resources: {gpus: t4, disk_type: local-ssd}", "has no local NVMe"),
    ],
)
def test_what_a_cloud_does_not_allow_is_refused_with_the_reason(cli, tmp_path, cloud, fields, cause):
    (tmp_path / "project/spec.yaml").write_text(f"cloud: {cloud}\nrun: torchrun x\n{fields}\n")
    assert cause in cli("validate", code=2).err


def test_the_preview_estimates_a_large_copy_and_suggests_a_mount(preview):
    def notes(source):
        return " ".join(preview("resources={gpus: 'h100:8', disk: 5TB}", f"inputs.data={source}")["notes"])

    assert "takes about 1h" in notes("gs://sets/web")
    assert "give it 'mount: true'" in notes("gs://sets/web")
    assert "takes about" not in notes("{url: 'gs://sets/web', mount: true}")
