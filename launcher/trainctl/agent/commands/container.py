"""The node's container. It is made once, and each command is executed in it, so that what `setup` installs stays."""

import base64
import json
import os
import subprocess
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from trainctl.agent.hosts import Host
from trainctl.agent.packages import SOURCE
from trainctl.errors import CloudError
from trainctl.records.job import Job
from trainctl.system import containers
from trainctl.system.links import link_command

# The image's own paths are kept. The output goes by a FIFO, as the engine's stream ends with the first process.
_INSIDE = (
    'export PYTHONPATH="${TRAINCTL_STARTUP:+$TRAINCTL_STARTUP:}${PYTHONPATH:+$PYTHONPATH:}$1"; '
    '[ -z "$TRAINCTL_FABRIC_LIBRARIES" ] || '
    'export LD_LIBRARY_PATH="$TRAINCTL_FABRIC_LIBRARIES${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"; '
    '[ -z "$2" ] || exec >"$2" 2>&1; shift 2; exec "$@"'
)
_IDLE = "while sleep 86400; do :; done"


class ContainerFailed(Exception):
    pass


class NodeContainer:
    def __init__(self, job: Job, host: Host, folder: Path) -> None:
        assert job.container
        self._job, self._spec, self._host, self._folder = job, job.container, host, folder
        self._name = containers.name_for(folder)

    @property
    def _engine(self) -> str:
        return (self._folder / containers.RECORD).read_text()

    def _call(self, *arguments: str, env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
        command, variables = [self._engine, *arguments], os.environ | dict(env or {})
        return subprocess.run(
            command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )

    def _check_call(self, what: str, *arguments: str, env: Mapping[str, str] | None = None) -> None:
        if (done := self._call(*arguments, env=env)).returncode:
            raise ContainerFailed(f"{what}: {' '.join(done.stderr.strip().splitlines()[-3:])}")

    def pull(self, secrets: Mapping[str, str]) -> None:
        """Pulls the image unless it is present. A login lasts only for the pull, and is kept in memory."""
        if not (engine := containers.find_engine()):
            raise ContainerFailed("neither Docker nor Podman works")
        (self._folder / containers.RECORD).write_text(engine)
        spec = self._spec
        if not self._call("image", "inspect", spec.image).returncode:
            return
        try:
            login = (
                (spec.username, secrets[spec.password]) if spec.password else self._host.registry_login(spec.registry)
            )
        except CloudError:  # the image may be public
            login = None
        with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as private:
            env = {"DOCKER_CONFIG": private, "REGISTRY_AUTH_FILE": f"{private}/config.json"} if login else {}
            if login:
                server = "https://index.docker.io/v1/" if spec.registry == "docker.io" else spec.registry
                auth = base64.b64encode(f"{login[0]}:{login[1]}".encode()).decode()
                Path(private, "config.json").write_text(json.dumps({"auths": {server: {"auth": auth}}}))
            # Podman would ask which registry a short name means.
            image = spec.image if spec.image.startswith(f"{spec.registry}/") else f"docker.io/{spec.image}"
            if self._call("pull", "--quiet", image, env=env).returncode:
                self._check_call(f"{spec.image} could not be pulled", "pull", "--quiet", image, env=env)

    def create(self) -> None:
        containers.remove(self._folder)
        options = [
            *("--detach", f"--name={self._name}", "--network=host", "--ipc=host", "--stop-timeout=0"),
            "--security-opt=label=disable",
            *(f"--volume={self._folder}:{self._folder}", f"--volume={SOURCE}:{SOURCE}:ro"),
            *self._gpu_options(),
            *self._user_options(),
            *self._host.container_options(),
        ]
        self._check_call(
            "it did not start, and must have bash", "run", *options, "--entrypoint=bash", self._spec.image, "-c", _IDLE
        )

    def lacks_infiniband_library(self) -> bool:
        """Says whether the node has InfiniBand, and the image has not the library through which NCCL uses it."""
        if "--device=/dev/infiniband" not in self._host.container_options():
            return False
        search = "compgen -G '/usr/lib*/libibverbs.so.1' || compgen -G '/usr/lib/*/libibverbs.so.1'"
        return bool(self._call("exec", self._name, "bash", "-c", search).returncode)

    def link(self, path: str, target: Path) -> None:
        as_root = ["--user=0"] if path.startswith("/") else []
        self._check_call("in the container", "exec", *as_root, self._name, *link_command(path, target))

    def restart(self) -> None:
        """Ends whatever an earlier agent left running in it."""
        self._check_call("it did not start again", "restart", self._name)

    def seen_from_outside(self, path: Path) -> Path:
        """Returns where the agent finds a path of the container's."""
        if path.is_relative_to(self._folder):
            return path
        pid = self._call("inspect", "--format={{.State.Pid}}", self._name).stdout.strip()
        return Path("/proc", pid, "root", path.relative_to("/"))

    @property
    def _is_podman(self) -> bool:
        return "podman" in self._call("--version").stdout.lower()

    def _gpu_options(self) -> list[str]:
        chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
        if not self._job.gpus:
            return []
        if self._is_podman:
            return [f"--device=nvidia.com/gpu={gpu}" for gpu in (chosen or "all").split(",")]
        return [f'--gpus="device={chosen}"' if chosen else "--gpus=all"]

    def _user_options(self) -> list[str]:
        """The job must be the agent's own user, or the agent could not signal it or delete its files."""
        if (
            not os.getuid()
            or self._is_podman
            or "rootless" in self._call("info", "--format={{.SecurityOptions}}").stdout
        ):
            return ["--user=0"]
        (home := self._folder / "home").mkdir(exist_ok=True)
        return [f"--user={os.getuid()}:{os.getgid()}", f"--env=HOME={home}", "--volume=/etc/passwd:/etc/passwd:ro"]

    def executing(
        self, cwd: Path, variables: Mapping[str, str], secrets: Collection[str] = (), output: Path | None = None
    ) -> list[str]:
        """Returns the prefix that runs a command in the container. The engine reads `secrets` from its environment."""
        env = [f"--env={name}={value}" for name, value in variables.items()] + [f"--env={name}" for name in secrets]
        inside = ["bash", "-c", _INSIDE, "trainctl", str(SOURCE), str(output or "")]
        return [self._engine, "exec", f"--workdir={cwd}", *env, self._name, *inside]
