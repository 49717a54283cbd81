"""A DeepSquare workflow's steps as one bash script."""

import re
import shlex

from trainctl.convert import paths
from trainctl.convert.draft import Draft
from trainctl.convert.fields import Fields, Inexpressible

_PASSWORD = "REGISTRY_PASSWORD"
_WAIT_FOR_ALL = 'for pid in "${pids[@]}"; do wait "$pid"; done'


class Steps:
    """No line is indented, since that would change the commands that span several lines."""

    def __init__(self, draft: Draft, gpus: int) -> None:
        self._draft, self._gpus = draft, gpus
        self._logins: dict[str, str] = {}
        """Each image maps to the user name for its registry."""
        self._on_host: list[str] = []

    def of(self, parent: Fields, field: str = "steps") -> str:
        """Returns the steps in order. As on DeepSquare, those in the background are signalled after the last one."""
        lines: list[str] = []
        endings: list[str] = []
        for step in parent.sections(field):
            lines += [f'wait "${_handle(str(name))}"' for name in step.items("dependsOn")]
            lines.append(self._step(step, endings))
        return "\n".join(filter(None, [*lines, *endings]))

    def choose_container(self) -> None:
        if len(self._logins) > 1:
            raise Inexpressible(
                f"its steps use {' and '.join(self._logins)}, and a run has one container. "
                "Split it into a file for each image, and chain the runs with 'trainctl up --after'."
            )
        for image, username in self._logins.items():
            login = {"image": image, "username": username, "password": _PASSWORD}
            self._draft.put("container", login if username else image)
            self._draft.note("container", "all steps share one container, whose image must have bash.")
            for step in self._on_host:
                self._draft.note(step, "it ran on the host, and now runs in the container.")

    def _step(self, step: Fields, endings: list[str]) -> str:
        if "use" in step:
            raise Inexpressible(f"{step.where('use')}: trainctl cannot fetch modules. Put the module's steps here.")
        name = step.text("name")
        body = self._body(step, endings) or ":"
        if name:
            body = f"echo {shlex.quote(f'Running: {name}')}\n{body}"
        is_guarded = "catch" in step or "finally" in step
        if "catch" in step:  # `||` would turn off -e inside the parentheses
            caught = f'if [ "$DEEPSQUARE_ERROR_CODE" != 0 ]; then\n{self.of(step, "catch") or ":"}\nfi'
            body = f"set +e\n(\nset -e\n{body}\n)\nexport DEEPSQUARE_ERROR_CODE=$?\nset -e\nload_env\n{caught}"
        if "finally" in step:
            body = f"finally() {{\n{self.of(step, 'finally') or ':'}\n}}\ntrap finally EXIT\n{body}"
        if is_guarded:
            body = f"(\n{body}\n)\nload_env"
        condition = step.text("if")
        return f"if [[ {condition} ]]; then\n{body}\nfi" if condition else body

    def _body(self, step: Fields, endings: list[str]) -> str:
        if "run" in step:
            return self._run(step.section("run"))
        if "for" in step:
            return self._loop(step.section("for"))
        if "launch" not in step:
            return self.of(step)
        launch = step.section("launch")
        handle = _handle(launch.text("handleName") or launch.path)
        if signal := int(launch.number("signalOnParentStepExit", 15)):
            endings.append(f'kill -{signal} -- "-${handle}" 2>/dev/null || :')
        else:
            endings.append(f'wait "${handle}"')
        return f"set -m\n(\nset +m\n{self.of(launch) or ':'}\n) &\n{handle}=$!\nset +m"  # -m gives it a process group

    def _loop(self, loop: Fields) -> str:
        if "range" in loop:
            bounds = loop.section("range")
            numbers = (bounds.number("begin"), bounds.number("increment", 1) or 1, bounds.number("end"))
            variable, values = "index", f"$(seq {' '.join(map(str, numbers))})"
        else:
            variable, values = "item", shlex.join(map(str, loop.items("items")))
        start, body = f"for {variable} in {values}; do\nexport {variable}", self.of(loop) or ":"
        if not loop.take("parallel"):
            return f"{start}\n{body}\ndone"
        if self._gpus:
            self._draft.note(
                loop.path, "all turns start at once and see the same GPUs. Set CUDA_VISIBLE_DEVICES in each."
            )
        return f"(\npids=()\n{start}\n(\n{body}\n) & pids+=($!)\ndone\n{_WAIT_FOR_ALL}\n)\nload_env"

    def _run(self, run: Fields) -> str:
        command, shell = run.text("command"), run.text("shell", "/bin/sh")
        if not command.strip() or shell == "ENTRYPOINT":
            raise Inexpressible(f"{run.path}: trainctl does not use an image's entry point. Give the whole 'command'.")
        lines = [
            f"export {shlex.quote(each.required('key') + '=' + each.text('value'))}" for each in run.sections("env")
        ]
        if folder := run.text("workDir"):
            lines.append(f"cd {shlex.quote(folder)}")
        if "container" in run:
            self._add_container(run.section("container"))
            command = paths.moved(command, "/deepsquare", "STORAGE_PATH")
            lines = [paths.moved(line, "/deepsquare", "STORAGE_PATH") for line in lines]
        else:
            self._on_host.append(run.path)
        run.skip("disableCpuBinding")  # no task is bound
        if (network := run.text("network", "host")) != "host":
            self._draft.note(run.where("network"), f"the step uses the node's own network, and not {network}.")
        lines.append(self._tasks(run, shlex.join([shell, "-c", command])))
        return "\n".join(["(", *lines, ")", "load_env"])

    def _tasks(self, run: Fields, command: str) -> str:
        """Starts the step's tasks with the variables that Slurm would give them."""
        resources = run.section("resources")
        tasks, gpus = int(resources.number("tasks", 1)), int(resources.number("gpusPerTask", 0))
        if any([resources.take("cpusPerTask"), resources.take("memPerCpu")]):
            self._draft.note(resources.path, "a step may use all the node's vCPUs and memory.")
        if run.text("mpi", "none") != "none":
            self._draft.note(run.where("mpi"), "mpirun starts the tasks, so the image must have it.")
            return f"OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 mpirun -n {tasks} {command}"
        if tasks == 1:
            return f"SLURM_NTASKS=1 SLURM_PROCID=0 SLURM_LOCALID=0 {command}" if "SLURM_" in command else command
        variables = f"SLURM_NTASKS={tasks} SLURM_PROCID=$task SLURM_LOCALID=$task"
        if gpus:
            variables += f" CUDA_VISIBLE_DEVICES=$(seq -s, $((task * {gpus})) $((task * {gpus} + {gpus - 1})))"
        return (
            f"pids=()\nfor task in $(seq 0 {tasks - 1}); do\n{variables} {command} & pids+=($!)\ndone\n{_WAIT_FOR_ALL}"
        )

    def _add_container(self, container: Fields) -> None:
        image, registry = container.required("image"), container.text("registry")
        if image.startswith("/"):
            raise Inexpressible(f"{container.path}: trainctl cannot load the file {image}. Name a Docker image.")
        if registry and registry != "registry-1.docker.io":
            image = f"{registry}/{image}"
        self._logins[image] = container.text("username") or self._logins.get(image, "")
        if container.take("password") or self._logins[image]:
            self._draft.note("container", f"a spec holds no password. Export it as {_PASSWORD} before 'trainctl up'.")
        container.skip("apptainer")
        if container.take("deepsquareHosted"):
            self._draft.note("container", f"Docker cannot pull DeepSquare's own images. Replace {image}.")


def _handle(name: str) -> str:
    return "PID_" + re.sub(r"\W", "_", name, flags=re.ASCII).upper()
