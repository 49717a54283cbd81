"""Recipes and cloud-init, as cloud-init's own checker and shellcheck see them."""

import itertools
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support import judges
from tests.support.user import REPOSITORY
from trainctl.clouds.pulumi import boot_data
from trainctl_images import BuilderConfig, NodeHardware, Recipe, render_builder_cloud_init
from trainctl_images.boot.builder import FORGET_THIS_VM
from trainctl_images.recipe import LOCAL_SCRIPT, SCRIPT

LIMITS = {"gcp": 256 * 1024, "azure": 65535}


@pytest.fixture
def preview(cli):
    def run(cloud, boot_image="{}", resources="{}", code=0):
        Path("spec.yaml").write_text(
            f"cloud: {cloud}\nrun: torchrun x\nresources: {resources}\nboot_image: {boot_image}\n"
        )
        result = cli("preview", "--json", code=code)
        return result.err if code else result.json()

    return run


def script(found):
    return found["recipe"]["files"][SCRIPT]


@pytest.mark.parametrize("bake", [True, False])
@pytest.mark.parametrize("cloud", LIMITS)
@pytest.mark.long
def test_boot_data_is_valid_and_fits(preview, cloud, bake):
    texts = judges.boot_data(
        preview(cloud, f"{{bake: {bake}, apt: [jq], pip: [timm], run: 'echo é'}}", "{gpus: 'h100:8'}")
    )
    groups = {"gcp": 1, "azure": 4}  # GCP's placements share a template, and each scale set has its own boot data
    assert len(texts) == groups[cloud] + bake
    for text in texts:
        judges.cloud_init(text)
        assert len(text.encode()) <= LIMITS[cloud]


@pytest.mark.long
def test_every_branch_of_the_recipe_and_our_other_scripts_pass_shellcheck():
    for gpu, container, own in itertools.product([False, True], repeat=3):
        mine = (
            {"apt": ("jq", "x=1.2*"), "requirements": "timm", "run": "make", "torch_index": "https://x"} if own else {}
        )
        judges.shellcheck(Recipe("base", 580 if gpu else None, own, gpu and own, container, **mine).files[SCRIPT])
    for python in ({"python": ">=3.11", "requirements": "--pre\n-i https://x"}, {"conda": "x", "constraints": "x"}, {}):
        recipe = Recipe("base", 580, **python)
        judges.shellcheck(recipe.files[SCRIPT])
        judges.shellcheck(recipe.local_files[LOCAL_SCRIPT])
    for fabric in ("roce", "tcpxo", "infiniband"):
        judges.shellcheck(Recipe("base", 580, fabric=fabric, mounts=("az", "gs")).files[SCRIPT])
        for text in NodeHardware(True, fabric, "a100").scripts().values():
            judges.shellcheck(text)
    judges.shellcheck(FORGET_THIS_VM, "sh")
    for path in [*(path for path in (REPOSITORY / "scripts").iterdir() if not path.suffix and path.is_file())]:
        judges.shellcheck(path.read_text(), "sh")


@pytest.mark.parametrize(
    ("right", "wrong"), [("runcmd:", "runcmds:"), ("  - path:", "  - pth:"), ("users:", "users: 5\nx:")]
)
@pytest.mark.long
def test_damaged_cloud_init_is_rejected(preview, right, wrong):
    with pytest.raises(judges.Rejected):
        judges.cloud_init(judges.boot_data(preview("gcp"))[0].replace(right, wrong))


@pytest.mark.long
def test_a_damaged_script_is_rejected(preview):
    with pytest.raises(judges.Rejected, match="SC2068"):
        judges.shellcheck(script(preview("gcp")).replace('"$@"', "$@"))


@given(st.text(min_size=1), st.text(" \n#:|x\t", min_size=1))
def test_a_users_text_arrives_as_it_is(run, requirements):
    recipe = Recipe("base", run=run, requirements=requirements)
    text = render_builder_cloud_init(BuilderConfig("gcp", "b", "k", 1), recipe)
    written = {file["path"]: file["content"] for file in yaml.safe_load(text)["write_files"]}
    assert text.isascii()
    assert recipe.files.items() <= written.items()


@pytest.mark.parametrize(
    ("cloud", "gpus", "present", "absent"),
    [
        ("gcp", "none", ["whl/cpu torch=="], ["nvidia"]),
        ("gcp", "l4", ["nvidia-driver-580-server-open", "pip_install torch=="], ["fabricmanager", "docker"]),
        ("gcp", "v100", ["nvidia-driver-580-server\n", "whl/cu126 torch=="], ["-open"]),
        ("azure", "h100:8", ["nvidia-fabricmanager-580", "unattended-upgrades"], []),
        ("azure", "h100:2", ["nvidia-driver-580-server-open"], ["fabricmanager"]),
    ],
)
def test_the_recipe_fits_the_gpu(preview, cloud, gpus, present, absent):
    text = script(preview(cloud, resources=f"{{gpus: '{gpus}'}}"))
    assert [part for part in present + absent if part in text] == present


def test_a_container_gets_docker_and_the_toolkit_and_no_pytorch():
    text = Recipe("base", 580, container=True).files[SCRIPT]
    assert ["docker.io" in text, "nvidia-container-toolkit" in text, "torch==" in text] == [True, True, False]


def test_the_hash_follows_the_recipe_and_nothing_else(preview):
    def digest(*arguments):
        return preview("gcp", *arguments)["recipe"]["hash"]

    Path("requirements.txt").write_bytes("# models\r\ntimm  # pinned soon\r\n\r\n".encode("utf-16"))
    assert digest("{pip: requirements.txt}") == digest("{pip: [timm]}", "{nodes: 4, spot: true, disk: 500}")
    assert digest("{apt: [a1, b1]}") == digest("{apt: [b1, a1]}")
    others = ["{}", "{pip: [timm]}", "{apt: [jq]}", "{run: make}", "{driver: 570}", "{base: ubuntu-2204-lts}"]
    assert len(set(map(digest, others))) == len(others)
    assert "torch==2.13.0" not in script(preview("gcp", "{pip: ['torch>=2.9']}"))
    assert "torch==2.13.0" in script(preview("gcp", "{pip: [torchmetrics]}"))


@pytest.mark.parametrize(
    ("boot_image", "resources", "cause"),
    [
        ("{pip: timm}", "{}", "a list like"),
        ("{pip: ['-r base.txt']}", "{}", "cannot read 'base.txt'"),
        ("{pip: ['--index-url https://me:hunter2@example.org/simple']}", "{}", "holds a password"),
        ("{apt: ['jq; reboot']}", "{}", "one package's name"),
        ("{driver: 590}", "{gpus: 'v100:8'}", "580 is the last driver"),
        ("{base: ubuntu-2404-lts-amd64}", "{}", "not an Azure image"),
        pytest.param(f"{{run: {'x' * 60000}}}", "{}", "too long for Azure's boot data", id="large"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(preview, boot_image, resources, cause):
    message = preview("azure", boot_image, resources, code=2)
    assert message.startswith("spec.yaml:4: ")
    assert cause in message
    assert "hunter2" not in message


@pytest.mark.parametrize("bake", [True, False])
def test_a_recipe_too_short_to_be_measured_fits_however_it_is_escaped(cli, tmp_path, bake):
    recipe = {"run": "\U0001f680" * boot_data.SURELY_FITS, "bake": bake}
    spec = {"run": "true", "container": "ubuntu", "resources": {"gpus": "a100:8"}, "boot_image": recipe}
    (tmp_path / "project/spec.yaml").write_text(yaml.safe_dump(spec))
    cli("validate", "--cloud=azure")
