"""A task's `resources`."""

import math
import re
from dataclasses import replace

from trainctl.clouds import open_cloud
from trainctl.convert import machines
from trainctl.convert.draft import Draft
from trainctl.convert.fields import Fields, Inexpressible
from trainctl.spec.load import load_workspace
from trainctl.spec.model import Gpus, Spec
from trainctl.spec.workspace import FILE_NAME, REMOTE_CLOUDS

DEFAULT_DISK_GB = 256
_LEFT_OUT = {
    "ports": "no port is open to the world. Reach one with 'trainctl ssh RUN -L PORT'.",
    "autostop": "the nodes are removed when the command ends. 'keep_nodes' keeps them for a while.",
    "disk_tier": "the machine's default disk is used. 'resources.disk_type' chooses another.",
}


def convert(task: Fields, draft: Draft) -> None:
    choice, gpus = _choice(task, draft)
    cloud, region, zone = _infra(choice)
    if cloud in REMOTE_CLOUDS:
        _place(draft, cloud, region, zone)
    elif cloud or region or zone:
        where = "/".join(filter(None, [cloud, region, zone]))
        draft.note("resources", f"the task is for {where}, and trainctl runs on GCP, Azure or this machine instead.")
    request = machines.MachineRequest(gpus, choice.text("instance_type") or None, spot=bool(choice.take("use_spot")))
    machines.fit(_with_size(request, choice), cloud if cloud in REMOTE_CLOUDS else None, draft, "resources")
    draft.put("resources.disk", _size(choice.text("disk_size", str(DEFAULT_DISK_GB))))
    draft.put("labels", {name: str(value) for name, value in choice.mapping("labels").items()})
    draft.put("failover.max_price", choice.take("max_hourly_cost"))
    _image(choice.take("image_id"), draft)
    _recovery(choice, draft)
    if choice.text("network_tier").lower() == "standard":
        draft.put("resources.fabric", "none")
    for name, instead in _LEFT_OUT.items():
        if choice.take(name) is not None:
            draft.note(f"resources.{name}", f"this is left out, and {instead}")


def _choice(task: Fields, draft: Draft) -> tuple[Fields, list[Gpus]]:
    """Of `any_of` or `ordered`, returns the first that trainctl can run, with the GPUs of all that are like it."""
    shared = task.mapping("resources")
    listed = Fields({name: shared.pop(name, None) for name in ("any_of", "ordered")}, "resources")
    options = [*listed.items("any_of"), *listed.items("ordered")] or [{}]
    if not all(isinstance(option, dict) for option in options):
        raise Inexpressible("resources: each item of 'any_of' or 'ordered' must be lines of 'field: value'.")
    options = sorted((shared | option for option in options), key=_is_elsewhere)
    gpus = [(_gpus(option.pop("accelerators", None), draft), option) for option in options]
    if others := [option for option in options if option != options[0]]:
        differences = {
            f"{name}: {other.get(name)}": None
            for other in others
            for name in other | options[0]
            if other.get(name) != options[0].get(name)
        }
        text = f"a spec's alternatives differ only in their GPU, so those with {'; '.join(differences)} are left out."
        draft.note("resources", text)
    alike = [each for some, option in gpus if option == options[0] for each in some]
    return task.inner(options[0], "resources"), alike


def _is_elsewhere(option: dict[str, object]) -> bool:
    return _infra(Fields(option))[0] not in ("", *REMOTE_CLOUDS)


def _infra(choice: Fields) -> tuple[str, str, str]:
    cloud, region, zone, *_ = [*choice.text("infra").replace("*", "").split("/"), "", ""]
    return choice.text("cloud", cloud).lower(), choice.text("region", region), choice.text("zone", zone)


def _place(draft: Draft, cloud: str, region: str, zone: str) -> None:
    """Carries over a region or a zone. A spec names zones only, and the workspace file chooses the regions."""
    if not (region or zone):
        return
    offered = open_cloud(cloud, load_workspace(None)).machines.zones(Spec(run="true"))
    if zone in offered:
        draft.put("zones", [zone])
    elif not zone and region in offered.values():
        if len(set(offered.values())) > 1:
            draft.put("zones", [name for name, its_region in offered.items() if its_region == region])
    else:
        advice = f"To run there, put '{cloud}: {{region: {region or zone.rpartition('-')[0]}}}' in {FILE_NAME}"
        if zone:
            advice += f", and 'zones: [{zone}]' in the spec"
        draft.note("resources", f"{zone or region} is not in this folder's workspace, so it is left out. {advice}.")


def _gpus(accelerators: object, draft: Draft) -> list[Gpus]:
    """They are `T4`, `T4:2`, `{T4: 2}`, or a list or a set of those."""
    if isinstance(accelerators, list):
        return [each for item in accelerators for each in _gpus(item, draft)]
    if isinstance(accelerators, dict):
        return _gpus([name if count is None else f"{name}:{count}" for name, count in accelerators.items()], draft)
    if accelerators is None:
        return []
    if not (match := re.fullmatch(r"([A-Za-z][\w -]*?)\s*(?::\s*(\d{0,3}\.?\d{1,3}))?", str(accelerators).strip())):
        raise Inexpressible(f"resources.accelerators: '{accelerators}' names no one GPU. Write it like 'A100:8'.")
    if not (count := float(match[2] or 1)).is_integer():
        draft.note("resources.accelerators", f"a run does not share a GPU, so {accelerators} is rounded up.")
    return [machines.gpus_of(match[1], math.ceil(count))] if count else []


def _with_size(request: machines.MachineRequest, choice: Fields) -> machines.MachineRequest:
    cpus, memory = (choice.text(name).strip().lower().rstrip("+") for name in ("cpus", "memory"))
    if cpus:
        request = replace(request, cpus=math.ceil(Fields({"cpus": cpus}, "resources").number("cpus")))
    if re.fullmatch(r"\d+x", memory):  # this many GB for each vCPU
        memory = str(int(memory[:-1]) * (request.cpus or 4))
    return replace(request, memory=_size(memory) or None)


def _size(typed: str) -> str:
    return f"{typed}GB" if typed[-1:].isdigit() else typed.upper()


def _image(image: object, draft: Draft) -> None:
    if isinstance(image, dict) and len({str(each) for each in image.values()}) == 1:  # by region
        image = next(iter(image.values()))
    if str(image).startswith("docker:") or re.fullmatch(r"[\w.-]+/[\w./-]+[:@][\w.:-]+", str(image)):
        draft.put("container", str(image).removeprefix("docker:"))
    elif image:
        advice = "The nodes boot trainctl's Ubuntu image, or the one in 'boot_image.base'."
        draft.note("resources.image_id", f"{image} is left out. {advice}")


def _recovery(choice: Fields, draft: Draft) -> None:
    recovery = choice.take("job_recovery", choice.take("spot_recovery"))
    if isinstance(recovery, dict):
        settings = choice.inner(recovery, "job_recovery")
        draft.put("limits.retries", settings.take("max_restarts_on_errors"))
        recovery = settings.take("strategy")
    if recovery:
        text = f"{recovery} is left out. trainctl always replaces a lost node, within the workspace's regions."
        draft.note("resources.job_recovery", text)
