"""A preview for the people who review it, in a terminal or in a pull request."""

import html
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from trainctl.cli.render import dollars, elapsed
from trainctl.cli.terminal import escape_control, table
from trainctl.clouds.base import ResourcePlan
from trainctl.launch.preview import Preview
from trainctl.plan.build import PRICE_ADVICE
from trainctl.records.hardware import Fabric
from trainctl.spec.units import format_bytes
from trainctl.system.text import plural
from trainctl_images import Recipe
from trainctl_infra.graph import Resource

_LIFETIMES = {
    "workspace": "made once, and kept",
    "image": "baked once for each recipe, and kept; its builder is deleted",
    "run": "removed when the run ends",
}
_SIGNS = {"create": "+", "update": "~", "replace": "+-", "delete": "-"}
_TELLING = (
    "machineType",
    "targetSize",
    "resizeBy",
    "sku.name",
    "sku.capacity",
    "hardwareProfile.vmSize",
    "ipCidrRange",
    "addressPrefix",
    "sourceRanges",
    "schedule",
    "role",
    "roleName",
)


def _summary(preview: Preview) -> list[tuple[str, str]]:
    plan, files = preview.prepared.plan, preview.prepared.files
    spec, machine, (seconds, reason) = plan.spec, plan.machine, plan.limit
    gpus = f"{machine.gpus.number} x {machine.gpus.type.upper()}" if machine.gpus else "no GPU"
    rows = [("nodes", f"{spec.resources.nodes} on {machine.type}, each with {gpus} and {plan.processes} process(es)")]
    if sweep := plan.sweep:
        left, goal = plural(sweep.trials - plan.finished, "trial"), "maximize" if sweep.maximize else "minimize"
        how = f"{sweep.sampler} sampler" + (f", {sweep.pruner} pruner" if sweep.pruner else "")
        rows.append(("sweep", f"{left} to {goal} {sweep.metric}, {sweep.lanes} at a time, each on such nodes; {how}"))
    if recipe := plan.recipe:
        kind = spec.resources.purchase.label + (f" in {spec.resources.reservation}" if machine.reservation else "")
        kind += ", placed close together" if machine.compact else ""
        kind += ", with Secure Boot" if machine.secure_boot else ""
        how = f"baked as {recipe.digest}" if spec.boot_image.bake else "prepared at each first boot"
        rows.append(("machine", f"{machine.cpus} vCPUs, {machine.memory_gb:g} GB, {kind}"))
        if machine.local_disks:
            rows.append(("disk", f"{machine.local_disks.gb:,} GB of local NVMe, for inputs, checkpoints and scratch"))
        if machine.fabric or machine.why_no_fabric:
            rows.append(("network", machine.fabric.label if machine.fabric else "TCP over one interface; see below"))
        rows.append(("image", f"{recipe.base} with {', '.join(_added_by(recipe)) or 'Python'}; {how}"))
    rows.append(("code", f"{plural(len(files.sizes), 'file')}, {format_bytes(files.bytes)}"))
    if plan.environment and plan.environment.local:
        rows.append(("python", f"built once in {plan.environment.local.folder}"))
    if plan.environment and not plan.environment.is_set_aside and (lines := plan.environment.dependencies.on_node):
        rows.append(("each node", f"installs {textwrap.shorten(', '.join(lines.splitlines()), 100)}"))
    if spec.container:
        rows.append(("container", spec.container.image))
    for name, source in spec.inputs.items():
        how = (", mounted" if source.mount else "") + (f", at {source.path}" if source.path else "")
        rows.append(("input", f"{name} from {source.url.partition('?')[0]}{how}"))
    if spec.copy_outputs_to:
        rows.append(("outputs", f"copied to {spec.copy_outputs_to.url}"))
    if spec.secrets:
        rows.append(("secrets", ", ".join(spec.secrets)))
    if spec.notify:
        rows.append(("notify", ", ".join(spec.notify)))
    limit = elapsed(seconds)
    if reason == "cost_limit":
        limit += " (from limits.cost)"
    elif spec.limits.cost and plan.max_hourly_usd:
        limit += f", or until the VMs have cost {dollars(spec.limits.cost)}"
    rows.append(("limit", limit))
    if spec.failover.finish_by:
        rows.append(("finish by", f"{elapsed(spec.failover.finish_by)}, on demand once spot can no longer make it"))
    return [*rows, ("plan", plan.hash)]


_PLACEMENT_HEADS = ("ZONE", "MACHINE", "GPUS", "BOUGHT", "HOURLY", "TRAFFIC")


def _placements(preview: Preview) -> list[tuple[str, ...]]:
    return [
        (
            placement["zone"],
            placement["machine"],
            placement["gpus"] or "",
            placement["purchase"].label,
            dollars(placement["hourly_usd"]),
            f"{dollars(traffic)} a GB" if (traffic := placement["traffic_usd_per_gb"]) else "free",
        )
        for placement in preview.placements
    ]


def _about_placements(preview: Preview) -> str:
    if preview.prepared.plan.spec.resources.flex_start and not preview.prepared.plan.moves:
        return "Flex-start queues in one zone: the first that offers the machine. Choose it with 'zones'."
    if not preview.prepared.plan.moves:
        return "The run stays in the first that has room at launch: the workspace's watchdog may not move it."
    text = "One has VMs at a time. Those that lack the machine or the quota are left out at launch."
    if any(placement["traffic_usd_per_gb"] for placement in preview.placements):
        text += "\nThe bucket stays in its region. Elsewhere, each GB to or from it costs the traffic on top."
    return text


def _added_by(recipe: Recipe) -> Iterator[str]:
    if recipe.driver:
        yield f"driver {recipe.driver}"
    if recipe.has_docker:
        yield "Docker"
    if recipe.fabric:
        yield f"NCCL's plugin for {Fabric(recipe.fabric).label}"
    yield from ({"gs": "gcsfuse", "az": "blobfuse2"}[scheme] for scheme in recipe.mounts)
    if recipe.python:
        yield f"Python {recipe.python}"
    if recipe.conda:
        yield "a conda environment"
    if recipe.has_torch:
        yield "PyTorch"
    yield from recipe.apt
    if recipe.requirements:
        yield plural(recipe.requirements.count("\n"), "requirement")
    if recipe.run:
        yield "a script"


def _costs(preview: Preview) -> list[tuple[str, str]]:
    cost = preview.cost
    hourly = f"unknown. {PRICE_ADVICE}" if cost.hourly_usd is None else dollars(cost.hourly_usd)
    if cost.max_hourly_usd != cost.hourly_usd:
        hourly += f" in the first placement, and {dollars(cost.max_hourly_usd)} in the dearest"
    extras = (
        f"{dollars(cost.disks_hourly_usd)} for disks, {dollars(cost.addresses_hourly_usd)} for addresses, "
        f"up to {dollars(cost.requests_hourly_usd)} for bucket requests"
    )
    worst = (
        f"{dollars(cost.total_max_usd)} at the limit, and {dollars(cost.overrun_usd)} more if only the watchdog ends it"
    )
    standing = "what the results take up in the bucket"
    if cost.standing_usd_per_month:
        standing = f"at most {dollars(cost.standing_usd_per_month)} a month for the image, and {standing}"
    return [
        ("machines, hourly", hourly),
        ("beside them", extras),
        ("in all, hourly", dollars(cost.total_hourly_usd)),
        ("worst case", "unknown" if cost.max_usd is None else worst),
        ("standing", standing),
    ]


def _row(resource: Resource) -> tuple[str, str, str]:
    def at(path: str) -> Any:
        value: Any = resource.inputs
        for part in path.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return " ".join(value) if isinstance(value, list) else value

    is_grant = resource.kind.endswith(("IAMMember", "RoleAssignment", "RoleDefinition"))
    name = "" if is_grant else resource.outputs.get("id", resource.inputs.get("name", "")).rpartition("/")[2]
    facts = (str(value).rpartition("/roles/")[2] for value in (name, *map(at, _TELLING)) if value)
    return resource.kind, resource.name, ", ".join(facts)


def _changes(preview: Preview) -> list[str]:
    changed = [change for change in preview.changes or () if change.operation != "same"]
    rows = [
        (_SIGNS[change.operation], change.stack, change.type.rpartition(":")[2], change.name, ", ".join(change.fields))
        for change in changed
    ]
    return [table(rows), f"{plural(len(preview.changes or ()) - len(changed), 'resource')} of the workspace unchanged"]


def resource_sections(resources: ResourcePlan) -> Iterator[str]:
    for stack, of_stack in resources.stacks.items():
        branches = ["├─"] * (len(of_stack) - 1) + ["└─"]
        rows = [(branch, *_row(resource)) for branch, resource in zip(branches, of_stack, strict=True)]
        yield f"Stack '{stack}' ({_LIFETIMES[stack]})\n{table(rows, '  ')}"
    for member in dict.fromkeys(grant.member for grant in resources.grants):
        rights = (
            f"  - {grant.description}\n    on {grant.scope}" for grant in resources.grants if grant.member == member
        )
        yield "\n".join([f"{member} may", *rights])
    if resources.notes:
        yield "\n".join(resources.notes)


def as_text(preview: Preview) -> str:
    plan, cloud = preview.prepared.plan, preview.prepared.cloud
    sections = [f"{escape_control(plan.name)} on {cloud.label}\n{table(_summary(preview), '  ')}"]
    if plan.recipe or len(plan.placements) > 1:
        listed = table([_PLACEMENT_HEADS, *_placements(preview)], "  ")
        sections.append(f"Placements\n{listed}\n{_about_placements(preview)}")
    sections += resource_sections(preview.resources)
    if preview.changes is not None:
        sections.append("\n".join(["The engine would make these changes", *_changes(preview)]))
    if preview.cost.prices:
        sections.append(f"Cost ({preview.cost.prices})\n{table(_costs(preview), '  ')}")
    return "\n\n".join(sections)


def _plain(text: object) -> str:
    """Escapes text, so that it makes no markup, link or mention."""
    escaped = re.sub(r"([\\`*_\[\]|~$!#])", r"\\\1", html.escape(escape_control(text), quote=False))
    return escaped.replace("@", "@<!-- -->").replace("://", "&#58;//")


def _markdown_table(heads: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [heads, ["---"] * len(heads), *([_plain(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def as_markdown(preview: Preview) -> str:
    plan, resources = preview.prepared.plan, preview.resources
    verdict = [f"- **Refused:** {_plain(violation)}" for violation in preview.violations] or ["It breaks no policy."]
    sections = [
        f"## {_plain(plan.name)} on {_plain(preview.prepared.cloud.label)}",
        _markdown_table(["", ""], _summary(preview)),
        "### Policy\n\n" + "\n".join(verdict),
    ]
    if plan.recipe:
        grants = [(grant.member, grant.description, grant.scope) for grant in resources.grants]
        recipe = (f"`{path}`\n\n{_fenced(text)}" for one in plan.recipes for path, text in one.files.items())
        sections += [
            f"### Placements\n\n{_markdown_table(_PLACEMENT_HEADS, _placements(preview))}",
            _about_placements(preview),
            f"### Cost\n\n{_markdown_table(['', _plain(preview.cost.prices)], _costs(preview))}",
            f"### Grants\n\n{_markdown_table(['Who', 'May', 'On'], grants)}",
            "### Resources",
            *(
                _folded(
                    f"{stack}: {plural(len(of_stack), 'resource')} ({_LIFETIMES[stack]})",
                    _markdown_table(["Type", "Name", "In the cloud"], list(map(_row, of_stack))),
                )
                for stack, of_stack in resources.stacks.items()
            ),
            _folded("The image's recipe", "\n\n".join(recipe)),
            "\n".join(f"- {_plain(note)}" for note in resources.notes),
        ]
    if preview.changes is not None:
        sections.append("### Changes\n\n" + _fenced("\n".join(_changes(preview)), "diff"))
    return "\n\n".join([*sections, f"Launch exactly this with `trainctl up --expect-plan {plan.hash}`."])
