"""Converts a Vertex AI custom job or hyperparameter tuning job, as gcloud's `--config` or the REST API takes it."""

import re
import shlex
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from trainctl.convert import machines, paths, vertex_study
from trainctl.convert.draft import Draft, script
from trainctl.convert.fields import Fields, Inexpressible

_FOLDERS = """\
export AIP_MODEL_DIR="$TRAINCTL_OUTPUT_DIR/model/" AIP_TENSORBOARD_LOG_DIR="$TRAINCTL_OUTPUT_DIR/logs/"
export AIP_CHECKPOINT_DIR="$TRAINCTL_CHECKPOINT_DIR/" CLOUD_ML_JOB_ID="$TRAINCTL_RUN_ID"
mkdir -p "$AIP_MODEL_DIR" "$AIP_TENSORBOARD_LOG_DIR\""""
_IMAGES_FOLDER = """[ "$PPID" != 0 ] || cd -P /proc/1/cwd  # in the container, go to the image's WORKDIR"""
_OUTPUT_ONLY = ("name", "state", "createTime", "startTime", "endTime", "updateTime", "error", "webAccessUris", "trials")
_BUCKET_PATH = re.compile(r"(?<![\w/])/gcs/([\w.-]+)[^\s\"',;]*")
_IN_WORKSPACE = {"serviceAccount": "identity", "network": "subnet"}


@dataclass(frozen=True)
class _Program:
    image: str
    words: tuple[str, ...]
    env: dict[str, str]
    packages: tuple[str, ...] = ()


def convert(job: Fields, draft: Draft) -> None:
    job.skip(*_OUTPUT_ONLY)
    draft.put("name", job.text("displayName"))
    draft.put("labels", {name: str(value) for name, value in job.mapping("labels").items()})
    spec = next((job.section(name) for name in ("trialJobSpec", "jobSpec") if name in job), job)
    program = _pools(spec, _scheduling(spec.section("scheduling"), draft), draft)
    is_tuning = "studySpec" in job
    if is_tuning:
        vertex_study.convert(job, draft)
    if prefix := spec.section("baseOutputDirectory").text("outputUriPrefix"):
        draft.put("copy_outputs_to", prefix)
        draft.note("baseOutputDirectory", "it gets model/ and logs/, and checkpoints stay in trainctl's own bucket.")
    for name, setting in _IN_WORKSPACE.items():
        if spec.take(name):
            draft.note(
                spec.where(name), f"this is left out. The workspace file's 'gcp.{setting}' sets it for all runs."
            )
    draft.put("container", program.image)
    draft.note("AIP_MODEL_DIR", "this and the other AIP_ folders are on the node's disk, and are no gs:// addresses.")
    _scripts(program, is_tuning, draft)


def _scheduling(scheduling: Fields, draft: Draft) -> machines.MachineRequest:
    draft.put("limits.time", scheduling.text("timeout", "7d"))
    if wait := scheduling.text("maxWaitDuration").removeprefix("0s"):
        draft.put("limits.capacity_wait", wait)
    if scheduling.take("restartJobOnWorkerRestart") is False:
        draft.note(scheduling.where("restartJobOnWorkerRestart"), "trainctl restarts all nodes when one is lost.")
    strategy = scheduling.text("strategy").upper()
    return machines.MachineRequest(spot=strategy in ("SPOT", "LOW_COST"), flex_start=strategy == "FLEX_START")


def _pools(spec: Fields, purchase: machines.MachineRequest, draft: Draft) -> _Program:
    """The pools are the primary, the workers, the parameter or reduction servers, and the evaluators."""
    nodes, first = 0, None
    for index, data in enumerate(spec.items("workerPoolSpecs")):
        field = f"workerPoolSpecs[{index}]"
        if "reductionserver" in str(data):
            draft.note(spec.where(field), "the reduction servers are left out, so NCCL reduces among the workers.")
            continue
        pool = spec.inner(data or {}, field)
        if not data or not (replicas := int(pool.number("replicaCount", 1))):
            continue
        if index > 1:
            raise Inexpressible(f"{pool.path}: a run has no parameter servers or evaluators. Remove this pool.")
        nodes += replicas
        machine, program = _machine(pool.section("machineSpec"), purchase), _program(pool)
        if first and program != first[1]:
            raise Inexpressible(f"{pool.path}: all nodes of a run have one image and command. Make the pools alike.")
        if first and machine != first[0]:
            draft.note(pool.where("machineSpec"), "all nodes of a run are alike, so they get the workers' machine.")
        first = (machine, program)
        _storage(pool, draft)
    if not first:
        raise Inexpressible(f"{spec.where('workerPoolSpecs')} is missing. Add the machine and the container.")
    if nodes > 1:
        draft.put("resources.nodes", nodes)
    machines.fit(first[0], "gcp", draft, "machineSpec")
    return first[1]


def _machine(machine: Fields, purchase: machines.MachineRequest) -> machines.MachineRequest:
    kind, count = machine.text("acceleratorType"), int(machine.number("acceleratorCount", 0))
    name = machine.text("machineType")
    if name.startswith(("ct", "cloud-tpu")):
        raise Inexpressible(f"{machine.path}: trainctl has no TPUs. Choose a GPU that 'trainctl gpus' lists.")
    gpus = [machines.gpus_of(kind, count or 1)] if kind and "UNSPECIFIED" not in kind else []
    affinity = machine.section("reservationAffinity")
    affinity.skip("key", "reservationAffinityType")
    reservation = next((str(value).rpartition("/")[2] for value in affinity.items("values")), None)
    size = re.fullmatch(r"\w+-(?:standard|highmem|highcpu)-(\d+)", name)
    return replace(purchase, gpus=gpus, machine=name or None, cpus=size and int(size[1]), reservation=reservation)


def _storage(pool: Fields, draft: Draft) -> None:
    disk = pool.section("diskSpec")
    if size := disk.text("bootDiskSizeGb"):
        draft.put("resources.disk", f"{size}GB")
    if (kind := disk.text("bootDiskType")) and kind != "pd-ssd":
        draft.note(disk.where("bootDiskType"), f"{kind} is left out, and the machine's default disk is used.")
    elif kind:
        draft.put("resources.disk_type", kind)
    for share in pool.sections("nfsMounts"):
        url = f"nfs://{share.required('server')}/{share.required('path').lstrip('/')}"
        point = share.required("mountPoint").strip("/")
        if url not in (each["url"] for each in draft.spec.get("inputs", {}).values()):
            draft.add_input(point, url=url, path=f"/mnt/nfs/{point}")
            draft.note(share.path, "the share is mounted read-only.")


def _program(pool: Fields) -> _Program:
    if "pythonPackageSpec" in pool:
        section = pool.section("pythonPackageSpec")
        image, command = section.required("executorImageUri"), ["python", "-m", section.required("pythonModule")]
    else:
        section = pool.section("containerSpec")
        image, command = section.required("imageUri"), section.items("command")
    if not command:
        raise Inexpressible(
            f"{section.path} has no 'command', and trainctl does not use an image's entry point. Add it, like "
            f"'command: [python, -m, trainer.task]'. 'docker inspect {image}' shows it."
        )
    env = {variable.required("name"): variable.text("value") for variable in section.sections("env")}
    words = tuple(map(str, [*command, *section.items("args")]))
    return _Program(image, words, env, tuple(map(str, section.items("packageUris"))))


def _scripts(program: _Program, is_tuning: bool, draft: Draft) -> None:
    values: dict[str, str] = {}
    for name, value in program.env.items():
        values[name] = _expanded(value, values)
    words = [_expanded(word, values) for word in program.words]
    command = shlex.join(words) + (" ${args}" if is_tuning else "")
    written = _bucket_paths(script(" ".join(words), *(f"{name}={value}" for name, value in values.items())), draft)
    for name, value in values.items():
        if any(path in value for path in written):
            draft.exports.append(f"export {name}={shlex.quote(value)}")
        else:
            draft.add_variable(name, value)
    command = script(*draft.exports, command)
    for path, below in written.items():
        command = paths.moved(command, path, "TRAINCTL_OUTPUT_DIR", below)
    names = [draft.add_input(PurePosixPath(uri).name, url=uri) for uri in program.packages]
    if names:
        draft.put("setup", "python -m pip install " + " ".join(f'"$TRAINCTL_INPUT_DIR/{name}"' for name in names))
    draft.put("run", script(_FOLDERS, _cluster(program, draft), "" if names else _IMAGES_FOLDER, command))


def _expanded(text: str, values: dict[str, str]) -> str:
    """Vertex AI replaces `$(NAME)` by an earlier variable's value, and `$$(NAME)` by `$(NAME)`."""
    return re.sub(r"(\$?)(\$\((\w+)\))", lambda match: match[2] if match[1] else values.get(match[3], match[2]), text)


def _bucket_paths(text: str, draft: Draft) -> dict[str, str]:
    """Mounts the buckets that are read under /gcs. Returns each path that is written, and its place in the outputs."""
    written = {}
    for path, bucket in {match[0].rstrip("/"): match[1] for match in _BUCKET_PATH.finditer(text)}.items():
        if paths.is_written(path, text):
            written[path] = "/" + re.sub(r"[^\w./-]+", "-", path.split("/", 3)[-1], flags=re.ASCII)
            draft.note(path, f"the job seems to write here, so this is now $TRAINCTL_OUTPUT_DIR{written[path]}.")
        elif f"gs://{bucket}" not in (each["url"] for each in draft.spec.get("inputs", {}).values()):
            draft.add_input(bucket, url=f"gs://{bucket}", mount=True, path=f"/gcs/{bucket}")
    draft.note("/gcs", "only the buckets in 'inputs' are mounted, and read-only. Add any that the code itself names.")
    return dict(sorted(written.items(), reverse=True))


def _cluster(program: _Program, draft: Draft) -> str:
    if "nodes" not in draft.spec.get("resources", {}):
        return ""
    if re.search(r"tensorflow|\btf2?-", program.image):
        draft.put("launcher", "tensorflow")
        draft.note("TF_CONFIG", "every node is a worker, and worker 0 acts as the chief.")
    draft.note("CLUSTER_SPEC", "this is not set. $TRAINCTL_NODE_IPS has the addresses.")
    return 'export WORLD_SIZE="$NUM_NODES" RANK="$NODE_RANK"'
