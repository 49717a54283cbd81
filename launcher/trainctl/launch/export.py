"""Writing a run as a standalone Pulumi or Terraform project."""

import dataclasses
import json
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from trainctl.clouds import descriptor
from trainctl.errors import UsageError
from trainctl.failover.policy import plan_route
from trainctl.launch.prepare import Prepared
from trainctl.packaging.agent_zip import agent_zip
from trainctl.packaging.workdir import EXPORT_MARK
from trainctl.plan import policy
from trainctl.plan.bind import LaunchDetails, bind, run_id, slug
from trainctl.records import codec, keys
from trainctl.records.job import Job, Lease, rfc3339
from trainctl.records.log import History
from trainctl.records.moves import first_move
from trainctl.system.home import owner
from trainctl_infra.export.project import ExportSpec, Project, TemplateVariable
from trainctl_infra.graph import File

_SUFFIX = "qzx7qzx7"
_NOW = 6861234567  # a moment that nobody's own text would name

_README = """\
# {title}

One training run on {cloud}, written by `trainctl export`. Applying it uploads the code in `files/` and starts
{nodes}. The VMs delete themselves when the run ends, and a watchdog deletes them if they do not.

```sh
{commands}
```

| Setting | Meaning |
|---|---|
{variables}

- {workspace}
- {image}
- Follow it with `trainctl logs -f RUN_ID --cloud {name}`. `trainctl download` and `trainctl destroy` work too.
- The run's id and deadline are fixed when it is first applied. To start another run, {again}.
{notes}"""


def export(
    prepared: Prepared, archive: IO[bytes], to: str, into: Path, baked: bool, existing_workspace: bool
) -> Project:
    plan, cloud = prepared.plan, prepared.cloud
    if to not in ("pulumi", "terraform"):
        raise UsageError(f"An export is for 'pulumi' or 'terraform', not {to!r}.")
    policy.enforce(plan)
    planner = cloud.require(cloud.planner, "An export")
    if plan.sweep:
        raise UsageError(
            "An export starts one run, and this spec is a sweep. Review it with 'preview', and launch it with 'up'."
        )
    if carried := [name for name, source in plan.spec.inputs.items() if source.scheme in ("path", "run", "model")]:
        raise UsageError(
            f"inputs.{carried[0]}: an export has no launcher to fetch this. Put it in a bucket, and give that."
        )
    _check_folder(into)
    launch = LaunchDetails(run_id(plan.name, _SUFFIX), owner(), _NOW, cloud.self_delete, cloud.timings)
    # Files that are ignored differ from one checkout to the next, and the same commit is to give the same export.
    environment = plan.environment and dataclasses.replace(plan.environment, ignored=())
    job = dataclasses.replace(bind(plan, launch), exported=True, environment=environment)
    alone = not (baked or existing_workspace or cloud.external_workspace)
    standalone = planner.export_spec(job, _files, baked, alone)
    standalone = dataclasses.replace(standalone, symbols=(*standalone.symbols, *_launch_symbols(job)))
    from trainctl_infra.export.pulumi_program import pulumi_project
    from trainctl_infra.export.terraform import terraform_project

    project = terraform_project(standalone) if to == "terraform" else pulumi_project(standalone, slug(plan.name))
    if plan.spec.resources.reservation:
        project.warnings.append(
            "An export cannot look its reservation up. Name the reservation's zone in the spec, and let limits.time "
            "end before the reservation does."
        )
    project.files["README.md"] = _readme(prepared, standalone, project, to, baked, alone)
    archive.seek(0)
    try:
        _write(into, project.files, archive)
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename or into}: {error.strerror}. Give another folder.") from None
    return project


def _moments(job: Job) -> dict[str, float]:
    """Returns seconds from the launch. The first lease is long, since no launcher renews it while VMs are made."""
    limit = math.ceil(job.deadline - job.created)
    return {
        "created": 0,
        "deadline": limit,
        "delete_after": limit + math.ceil(job.timings.overdue),
        "lease_expires": math.ceil(job.timings.lease + job.first_lease),
    }


def _placeholder(job: Job, moment: str) -> str:
    in_arguments = {"delete_after": job.delete_after(), "created": rfc3339(job.created)}
    return in_arguments.get(moment, f"qzx7-{moment}")


def _launch_symbols(job: Job) -> list[TemplateVariable]:
    name, started = slug(job.name), "terraform_data.launch.output"
    return [
        TemplateVariable("run_suffix", _SUFFIX, terraform=f"substr({started}.token, 0, 8)", python="started.suffix"),
        TemplateVariable(
            "run_id", job.id, terraform=f'"{name}-${{local.run_suffix}}"', python=f'f"{name}-{{run_suffix}}"'
        ),
        *(
            TemplateVariable(
                moment,
                _placeholder(job, moment),
                terraform=f'timeadd({started}.time, "{seconds}s")',
                python=f"started.after({seconds})",
            )
            for moment, seconds in _moments(job).items()
        ),
    ]


def _files(job: Job) -> Sequence[File]:
    run = keys.RunKeys(job.id)
    record = json.loads(codec.encode(job)) | {moment: _placeholder(job, moment) for moment in ("created", "deadline")}
    files = [
        File("code", keys.code(job.code), path="files/code.tar.gz"),
        File("agent", keys.agent(job.agent), path="files/agent.zip"),
        File("job", run.job, json.dumps(record, indent=2) + "\n"),
        File("lease", run.lease, codec.encode(Lease(_placeholder(job, "lease_expires"))).decode() + "\n"),
    ]
    if job.failover:
        route, move = plan_route(job, History(), job.created), first_move(job, job.created)
        files.append(File("plan", run.route, codec.encode(route).decode() + "\n"))
        files.append(File("move", run.move(0), codec.encode(move).decode() + "\n", starts_the_run=True))
    return files


def _readme(prepared: Prepared, standalone: ExportSpec, project: Project, to: str, baked: bool, alone: bool) -> str:
    plan, needed = prepared.plan, [symbol.name for symbol in project.variables if not symbol.default]
    notes = list(project.warnings)
    if plan.moves:
        notes.append(
            f"The run has {len(plan.placements)} placements, and waits in the cloud until one has room. The apply "
            "reports an error for a zone that does not offer the machine: name the zones in the spec to avoid that."
        )
    if plan.moves and not alone:
        notes.append("The workspace must allow failover. If an earlier release made it, run `trainctl workspace up`.")
    if plan.spec.env_file:
        notes.append(f"The export has none of the values in `{plan.spec.env_file}`. Export them as variables first.")
    if to == "terraform":
        commands = [f'export TF_VAR_secret_{name}="${name}"' for name in standalone.secrets]
        commands += ["terraform init    # or tofu", " ".join(["terraform apply", *(f"-var {n}=..." for n in needed)])]
        again = "download the results and apply with `-replace terraform_data.launch`"
    else:
        commands = ["pip install -r requirements.txt", "pulumi stack init"]
        commands += [
            *(f"pulumi config set {name} ..." for name in [standalone.pulumi_account_setting, *needed]),
            "pulumi up",
        ]
        again = "delete `launch.STACK.json`, which keeps them"
        if standalone.secrets:
            notes.append(f"Export {', '.join(standalone.secrets)} first. Your stack's secrets provider encrypts them.")
    catalog = descriptor(plan.spec.cloud).catalog
    return _README.format(
        title=slug(plan.name),
        cloud=catalog.cloud if catalog else plan.spec.cloud,
        name=plan.spec.cloud,
        nodes=f"{plan.spec.resources.nodes} x {plan.machine.type}",
        commands="\n".join(commands),
        variables="\n".join(f"| `{symbol.name}` | {symbol.description} |" for symbol in project.variables),
        workspace=(
            "It makes the workspace too, so **download the results before you destroy it**. If the account has a "
            "workspace already, export with `--existing-workspace`."
            if alone
            else "It uses the workspace that exists, and does not change it."
        ),
        image=(
            "Nodes boot the image that `trainctl image bake` makes for this spec. Bake it first."
            if baked
            else "Nodes run the image's recipe at first boot, on the newest image of the base. `--baked` avoids both."
        ),
        again=again,
        notes="".join(f"- {note}\n" for note in notes),
    )


def _check_folder(into: Path) -> None:
    if into.exists() and not (into / EXPORT_MARK).is_file() and (not into.is_dir() or any(into.iterdir())):
        raise UsageError(f"{into} is in use. Give a new or empty folder with -o, or that of an earlier export.")


def _write(into: Path, files: dict[str, str], archive: IO[bytes]) -> None:
    """Replaces the files of an earlier export, and leaves all else, such as its state."""
    (into / "files").mkdir(parents=True, exist_ok=True)
    earlier = (into / EXPORT_MARK).read_text().splitlines() if (into / EXPORT_MARK).exists() else []
    for path in ((into / name).resolve() for name in set(earlier) - files.keys()):
        if path.is_relative_to(into.resolve()) and path.is_file():
            path.unlink()
    (into / EXPORT_MARK).write_text("".join(f"{name}\n" for name in sorted(files)))
    for name, text in files.items():
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        (into / name).write_text(text, "utf-8")
    (into / "files/agent.zip").write_bytes(agent_zip())
    with (into / "files/code.tar.gz").open("wb") as code:
        shutil.copyfileobj(archive, code)
