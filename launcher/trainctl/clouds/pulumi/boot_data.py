"""The cloud-init text that a VM starts from, and whether it fits."""

from trainctl.plan.build import Plan
from trainctl.records import codec, keys
from trainctl.records.job import Job, VmSettings
from trainctl.spec.faults import Problem
from trainctl_images import (
    BuilderConfig,
    NodeConfig,
    NodeHardware,
    Recipe,
    render_builder_cloud_init,
    render_cloud_init,
)

BOOT_DATA_MARGIN = 2000
"""This many bytes are left for the names that are known only at launch."""
SURELY_FITS = 2000
"""So many characters of a user's fit in any cloud's boot data, however they are escaped."""


def problems(plan: Plan, cloud: str, most_bytes: int) -> list[Problem]:
    """`cloud` is the cloud's name as it stands in a message."""
    assert plan.recipe
    if len("".join([*plan.recipe.users_files.values(), *plan.recipe.apt])) < SURELY_FITS:
        return []
    machine = plan.machine
    if plan.spec.boot_image.bake:
        text = render_builder_cloud_init(BuilderConfig(plan.spec.cloud, "", "", 0), plan.recipe)
    else:
        hardware = NodeHardware(bool(machine.local_disks), machine.fabric, machine.gpus.type if machine.gpus else "")
        text = render_cloud_init(NodeConfig(plan.spec.cloud, "", "", "", "", "", "", "", 0), plan.recipe, hardware)
    if (excess := len(text) + BOOT_DATA_MARGIN - most_bytes) <= 0:
        return []
    message = f"this is {excess:,} bytes too long for {cloud}'s boot data. Move some of it to 'setup'."
    return [Problem("boot_image", f"boot_image: {message}")]


def node_cloud_init(job: Job, bucket: str, group: str, secret: str, identity: str | None = None) -> str:
    assert job.image
    assert job.vm
    run = keys.RunKeys(job.id)
    config = NodeConfig(
        cloud=job.cloud,
        bucket=bucket,
        run=job.id,
        group=group,
        agent_key=keys.agent(job.agent),
        agent_sha256=job.agent,
        lease_key=run.lease,
        boot_failures_key=run.boot_failures,
        patience=job.timings.boot_patience,
        secret=secret if job.secrets or job.keep_nodes else None,
        identity=identity,
        maintenance=job.timings.maintenance,
        user="root" if job.container else "trainctl",
    )
    hardware = NodeHardware(bool(job.vm.local_disks), job.vm.fabric, job.vm.gpu_type or "")
    return render_cloud_init(config, None if job.image.baked else recipe_of(job.vm), hardware)


def recipe_of(vm: VmSettings) -> Recipe:
    return codec.build(Recipe, vm.recipe, "The job's recipe")
