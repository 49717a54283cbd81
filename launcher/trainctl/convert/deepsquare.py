"""Converts a DeepSquare workflow. Its tasks share one node, since they expect to share their storage."""

import re
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from trainctl.convert import machines
from trainctl.convert.deepsquare_steps import Steps
from trainctl.convert.draft import Draft, script
from trainctl.convert.fields import Fields, Inexpressible

MAX_GPUS = 16

_FOLDERS = """\
export STORAGE_PATH="$PWD" DEEPSQUARE_INPUT="$TRAINCTL_INPUT_DIR{input}" DEEPSQUARE_OUTPUT="$TRAINCTL_OUTPUT_DIR"
export DEEPSQUARE_ENV="$TRAINCTL_SCRATCH_DIR/env"
export DEEPSQUARE_{{,SHARED_,SHARED_WORLD_,DISK_,DISK_WORLD_}}TMP="$TRAINCTL_SCRATCH_DIR"
[ -e input ] || ln -sfn "$DEEPSQUARE_INPUT" input
[ -e output ] || ln -sfn "$DEEPSQUARE_OUTPUT" output
: > "$DEEPSQUARE_ENV"
load_env() {{ while IFS= read -r line; do [[ $line != [A-Za-z_]*=* ]] || export "$line"; done < "$DEEPSQUARE_ENV"; }}"""


def convert(job: Fields, draft: Draft) -> None:
    job.skip("enableLogging")
    gpus = _resources(job.section("resources"), draft)
    for variable in job.sections("env"):
        draft.add_variable(variable.required("key"), variable.text("value"))
    folders = _FOLDERS.format(input=_input(job.section("input"), draft))
    if mode := int(job.number("inputMode", 0)):
        draft.put("setup", f'chmod -R {mode:o} "$TRAINCTL_INPUT_DIR"')
    _output(job.section("output"), draft)
    job.skip("continuousOutputSync")  # trainctl always does that
    steps = Steps(draft, gpus)
    if not (body := steps.of(job)):
        raise Inexpressible("it has no step that runs a command. Add one.")
    steps.choose_container()
    if re.search(r"DEEPSQUARE_\w*TMP", body):
        draft.note("DEEPSQUARE_TMP", "this and the other caches start empty, and last only as long as the node.")
    draft.put("run", script(folders, *draft.exports, body))


def _resources(resources: Fields, draft: Draft) -> int:
    tasks, cpus, megabytes = (int(resources.number(name, 1)) for name in ("tasks", "cpusPerTask", "memPerCpu"))
    gpus = int(resources.number("gpus", resources.number("gpusPerTask", 0) * tasks))
    if gpus > MAX_GPUS:
        raise Inexpressible(
            f"resources: its tasks share storage, so they need one node, and none has {gpus} GPUs. "
            "Write a spec with 'resources.nodes' and 'launcher: torchrun' or 'mpi'."
        )
    choices = [machines.gpus_of("l4" if gpus <= 8 else "a100", gpus)] if gpus else []
    if gpus:
        draft.note("resources.gpus", "DeepSquare names no type of GPU, so check the one in the spec.")
    if tasks > 1:
        draft.note("resources.tasks", f"all {tasks} tasks run on one node.")
    memory = f"{-(-tasks * cpus * megabytes // 1024)}GB"
    machines.fit(machines.MachineRequest(choices, cpus=tasks * cpus, memory=memory), None, draft, "resources")
    totals = {
        "GPUS": gpus,
        "CPUS": tasks * cpus,
        "MEM": tasks * cpus * megabytes,
        "GPUS_PER_TASK": gpus // (tasks or 1),
    }
    for name, value in {"NTASKS": tasks, "CPUS_PER_TASK": cpus, "MEM_PER_CPU": megabytes, **totals}.items():
        draft.add_variable(name, str(value))
    return gpus


def _input(transport: Fields, draft: Draft) -> str:
    """Returns the place of the input's files below $TRAINCTL_INPUT_DIR."""
    if "s3" in transport:
        return "/" + draft.add_input("input", **_bucket(transport.section("s3"), "INPUT", draft))
    if not (url := transport.section("http").text("url")):
        return ""
    name = PurePosixPath(urlsplit(url).path).name
    if re.search(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$", name):
        return "/" + draft.add_input("input", url=url, extract=True)
    draft.add_input(name, url=url)
    draft.note("input.http", "its name is not that of a tar or zip file, so it is not unpacked.")
    return ""


def _output(transport: Fields, draft: Draft) -> None:
    if "s3" in transport:
        draft.put("copy_outputs_to", _bucket(transport.section("s3"), "OUTPUT", draft))
    if transport.take("http"):
        draft.note("output.http", "nothing is sent to this address. Fetch the outputs with 'trainctl download'.")


def _bucket(s3: Fields, prefix: str, draft: Draft) -> dict[str, Any]:
    url = f"{s3.required('bucketUrl').rstrip('/')}/{s3.text('path').strip('/')}".rstrip("/")
    location: dict[str, Any] = {"url": url, "endpoint": s3.text("endpointUrl"), "region": s3.text("region")}
    if any([s3.take("accessKeyId"), s3.take("secretAccessKey")]):
        location["secrets"] = names = [f"{prefix}_ACCESS_KEY_ID", f"{prefix}_SECRET_ACCESS_KEY"]
        draft.note(s3.path, f"a spec holds no keys. Export them as {' and '.join(names)} before 'trainctl up'.")
    if s3.take("deleteSync"):
        draft.note(s3.where("deleteSync"), "this is left out, since trainctl deletes nothing in your bucket.")
    return {name: value for name, value in location.items() if value}
