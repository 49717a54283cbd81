"""Exports, as OpenTofu and the real providers see them."""

import base64
import json
import random
import re
from pathlib import Path

import pytest
import yaml

from tests.support.judges import Rejected, Tofu
from tests.support.user import REPOSITORY, write_files
from trainctl.clouds.azure.catalog import CATALOG as AZURE
from trainctl.clouds.gcp.catalog import CATALOG as GCP
from trainctl.records import codec
from trainctl.records.job import Job
from trainctl_infra.azure.names import WorkspaceNames as AzureNames
from trainctl_infra.export import hcl
from trainctl_infra.gcp.names import WorkspaceNames as GcpNames

pytestmark = pytest.mark.long

AWKWARD = 'it\'s "q" $(id) {{ 7*7 }} ${x} $${y} %{z} %%{w} 100% \\n é $'
GUID = "33333333-3333-3333-3333-333333333333"
MACHINES = {"gcp": "{gpus: 'h100:8', spot: true, nodes: 2}", "azure": "{gpus: 'a100:8', spot: true, nodes: 2}"}
AZURE_TEST = (REPOSITORY / "tests/infra/azure.tftest.hcl").read_text()


@pytest.fixture
def export(cli, monkeypatch):
    def run(cloud, *options, into="out", **fields):
        monkeypatch.setenv("TOKEN", "s3cr3t-value")
        spec = {"name": "test", "cloud": cloud, "run": "torchrun x", "resources": yaml.safe_load(MACHINES[cloud])}
        Path("spec.yaml").write_text(yaml.safe_dump(spec | fields))
        warnings = cli("export", "--to", "terraform", "-o", into, "--json", *options).json()["warnings"]
        tofu = Tofu(Path(into).absolute())
        tofu.env["TF_VAR_secret_TOKEN"], tofu.warnings = "s3cr3t-value", warnings
        return tofu

    return run


def awkward():
    return {"env": {"TEXT": AWKWARD}, "labels": {"note": AWKWARD}, "boot_image": {"run": AWKWARD}, "secrets": ["TOKEN"]}


def damage(tofu, name, right, wrong):
    text = (tofu.folder / name).read_text()
    assert right in text
    (tofu.folder / name).write_text(text.replace(right, wrong))


def test_gcp_validates_and_plans_and_a_damaged_export_does_neither(export):
    tofu = export("gcp", **awkward())
    tofu("fmt", "-check", "-diff")
    tofu("validate")
    tofu("plan", "-var", "project=acme-ml", "-out", "plan")
    planned = json.loads(tofu("show", "-json", "plan"))["planned_values"]["root_module"]["resources"]
    values = {resource["address"]: resource["values"] for resource in planned}
    assert values["google_storage_bucket.results"]["name"] == GcpNames("acme-ml", "us-central1").bucket
    groups = [values[address] for address in values if address.startswith("google_compute_instance_group_manager.")]
    assert sorted((group["zone"], group["target_size"]) for group in groups) == [
        (f"us-central1-{z}", 0) for z in "abcf"
    ]
    assert [("preemption_notice_duration" in text, "ServiceIdentity" in text) for text in tofu.warnings] == [
        (False, True),
        (True, False),
    ]
    assert "s3cr3t" not in json.dumps(planned)

    damage(tofu, "network.tf", '"10.128.0.0/20"', "var.project")  # which `validate` cannot know
    with pytest.raises(Rejected, match="CIDR"):
        tofu("plan", "-var", "project=acme-ml")
    damage(tofu, "nodes.tf", "machine_type", "machine_kind")
    with pytest.raises(Rejected, match="machine_kind"):
        tofu("validate")


def test_azure_validates_and_applies_on_a_mocked_provider_and_a_damaged_export_does_neither(export):
    tofu = export("azure", zones=[2], **awkward())
    tofu("fmt", "-check", "-diff")
    tofu("validate")
    names = AzureNames(GUID, "eastus")
    expected = {"account": names.account, "role": names.custom_role("delete-group"), "text": AWKWARD}
    write_files(tofu.folder, {"run.tftest.hcl": AZURE_TEST, "expected.json": json.dumps(expected)})
    assert "1 passed" in tofu("test")
    assert len(tofu.warnings) == 1

    damage(tofu, "nodes.tf", "= 0\n", "= 3\n")
    with pytest.raises(Rejected, match="the size"):
        tofu("test")
    damage(tofu, "nodes.tf", '"Spot"', '"Cheap"')
    with pytest.raises(Rejected, match="Cheap"):
        tofu("validate")


@pytest.mark.parametrize("cloud", MACHINES)
def test_other_shapes_validate(export, cloud):
    baked = export(cloud, "--baked", into="baked", resources={"gpus": "t4", "nodes": 2})
    baked("validate")
    assert not (baked.folder / "network.tf").exists()
    assert "recipe.sh" not in (baked.folder / "files/cloud-init.yaml.tftpl").read_text()
    regions = {"gcp": "us-east4", "azure": "westus2"}
    Path("trainctl.workspace.yaml").write_text(f"{cloud}: {{failover_regions: [{regions[cloud]}]}}")
    deadline = {"finish_by": "36h", "training_time": "24h"}
    export(cloud, into="moving", resources={"gpus": ["t4", "a100"], "spot": True}, failover=deadline)("validate")
    supplied = {
        "gcp": "{bucket: acme-runs, subnet: ml, public_ips: false, tags: [ml], self_delete: false, secure_boot: true}",
        "azure": "{bucket: acme/runs, resource_group: ML, self_delete: false, secure_boot: true}",
    }
    Path("trainctl.workspace.yaml").write_text(f"{cloud}: {supplied[cloud]}")
    (shielded := export(cloud, resources={"gpus": "a100", "nodes": 2}))("validate")
    assert re.search(r"secure_boot\w* += true", (shielded.folder / "nodes.tf").read_text())


def test_the_applied_templates_are_a_job_and_cloud_init_with_the_users_text(export):
    tofu = export("gcp", **awkward())
    assert not re.search("s3cr3t|qzx7", "".join(path.read_text() for path in tofu.folder.rglob("*.tf*")))
    values = dict.fromkeys(["run_id", "zone", "zone_2", "zone_3", "zone_4", "workspace_hash"], "x")
    values |= {"created": "2027-01-01T00:00:00Z", "deadline": "2027-01-02T00:00:00Z"}

    def filled(name):
        expression = f'base64encode(templatefile("files/{name}.tftpl", {json.dumps(values)}))'
        return base64.b64decode(json.loads(tofu("console", "-var", "project=acme-ml", stdin=expression)))

    job = codec.decode(Job, filled("job.json"), "job")
    assert (job.env, job.deadline - job.created, job.exported) == ({"TEXT": AWKWARD}, 86400, True)
    assert f"{AWKWARD}\n" in [file["content"] for file in yaml.safe_load(filled("cloud-init.yaml"))["write_files"]]


def test_any_text_stays_text_in_hcl(tmp_path):
    chance = random.Random(0)
    texts = ["".join(chance.choices('$$%%{{}"\\\n~x\t', k=chance.randint(1, 7))) for _ in range(1500)]
    pieces = (hcl.quoted([text, hcl.Expr('"|"'), text]) for text in texts)
    in_file = hcl.template(piece for text in texts for piece in (text, hcl.Expr('"|"')))
    main = f'locals {{\n  all = [{", ".join(pieces)}, templatefile("file", {{}})]\n}}\n'
    write_files(tmp_path / "p", {"main.tf": main.encode(), "file": in_file.encode()})
    encoded = Tofu(tmp_path / "p")("console", stdin="base64encode(jsonencode(local.all))")
    assert json.loads(base64.b64decode(json.loads(encoded))) == [
        *(f"{text}|{text}" for text in texts),
        "|".join(texts) + "|",
    ]


def test_an_export_replaces_only_its_own_files_and_is_no_part_of_the_code(export, cli):
    export("gcp")
    plan = cli("preview", "--json").json()["plan_hash"]
    write_files(Path(), {"out/terraform.tfstate": "theirs", "../full/main.tf": "theirs"})
    cli("export", "--to", "terraform", "-o", "out", "--baked")
    assert (Path("out/terraform.tfstate").read_text(), Path("out/network.tf").exists()) == ("theirs", False)
    assert cli("preview", "--json").json()["plan_hash"] == plan
    assert "is in use" in cli("export", "--to", "terraform", "-o", "../full", code=2).err
    assert "--cloud gcp" in cli("export", "--to", "pulumi", "-o", "new", "--cloud", "local", code=2).err


def big_machines(cloud):
    """Each machine once for each resource or field that applies to it. The sizes of N1 differ in no such way."""
    if cloud == "azure":
        for offer in AZURE.offers:
            if "T4" in offer.machine or "ads_A100" in offer.machine:
                yield {"machine": offer.machine, "reservation": "ours"}
        return
    offers = {
        str(offer.gpus) if offer.machine[:2] == "n1" else offer.machine: offer for offer in GCP.offers if offer.gpus
    }
    for offer in offers.values():
        machine = {"machine": offer.machine, "gpus": str(offer.gpus)}
        yield machine | {"flex_start": True} | ({"disk_type": "local-ssd"} if offer.local_disks else {})
        if offer.machine in ("a3-highgpu-1g", "a3-highgpu-2g", "a3-highgpu-4g"):  # these cannot be reserved
            continue
        yield machine | {
            "reservation": "ours",
            "reservation_bound": offer.machine[:2] in ("a3", "a4") and offer.gpus.number == 8,
        }


@pytest.mark.parametrize("cloud", MACHINES)
def test_reservations_flex_start_fabrics_and_local_ssds_validate(cli, cloud):
    """The exports are modules of one configuration, so that the provider starts once."""
    Path("spec.yaml").write_text(
        f"cloud: {cloud}\nrun: torchrun x\nzones: [{'1' if cloud == 'azure' else 'us-central1-a'}]"
    )
    calls = []
    for number, resources in enumerate(big_machines(cloud)):
        wanted = json.dumps(resources | {"nodes": 2})
        cli(
            "export",
            "--to=terraform",
            "--baked",
            "-o",
            folder := Path(f"../all/m{number}"),
            f"--set=resources={wanted}",
        )
        for path in folder.glob("*.tf"):
            path.write_text(re.sub(r'(?ms)^provider "\w+" \{$.*?^\}$', "", path.read_text()))
        required = re.findall(r'variable "(\w+)" \{(?![^}]*default)', "".join(map(Path.read_text, folder.glob("*.tf"))))
        arguments = "".join(f'{name} = "{GUID}"\n' for name in required)
        calls.append(f'module "m{number}" {{\nsource = "./m{number}"\n{arguments}}}\n')
    Path("../all/main.tf").write_text("".join(calls))
    (tofu := Tofu(Path("../all").resolve()))("validate")
    text = "".join(map(Path.read_text, tofu.folder.glob("*/*.tf")))
    fields = ["capacity_reservation_group_id"]
    if cloud == "gcp":
        fields = ["specific_reservation", "resize_by", "network_profile", "max_run_duration"]
        assert all(word in text for word in ("RESERVATION_BOUND", "FLEX_START", "MRDMA", "SCRATCH"))
    assert all(field in text for field in fields)
    damage(tofu, "m1/nodes.tf", fields[0], "no_such_field")
    with pytest.raises(Rejected, match="no_such_field"):
        tofu("validate")
