"""Someone at a terminal: a home, a project folder, and the real command in a process of its own."""

import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import yaml

from tests.support import forked, waiting
from tests.support.result import Result

REPOSITORY = Path(__file__).parents[2]
TOOLS = REPOSITORY / ".tools"
PROGRAM = [sys.executable, "-m", "trainctl"]
QUICK = {
    **dict.fromkeys(["poll", "ship_logs"], "0.2s"),
    **dict.fromkeys(["recheck", "sync_outputs", "failure_grace"], "1s"),
    "heartbeat": "0.5s",
    "publish": "0.5s",
    "sample": "1s",
    "settle": "1s",
    "lost_after": "15s",
    "grace": "10s",
    "upload_patience": "3s",
    "input_patience": "3s",
    "boot_patience": "30s",
    "lease": "300s",
    "tick": "0.5s",
    "placement_wait": "20s",
    "placement_rest": "2s",
}
FEWER_REQUESTS = {"poll": "0.5s", "ship_logs": "0.5s", "sample": "5s"}
"""A simulated cloud spends much of its time on polls."""


def write_files(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())


class Started:
    """Its output goes to files, which a detached child cannot hold open against the test."""

    def __init__(self, command, cwd, env, stdin):
        self._out, self._err = (tempfile.TemporaryFile() for _ in range(2))  # noqa: SIM115
        self.process = subprocess.Popen(
            command, cwd=cwd, env=env, stdin=subprocess.PIPE, stdout=self._out, stderr=self._err
        )
        self.process.stdin.write(stdin.encode())
        self.process.stdin.close()

    def printed(self):
        return [os.pread(file.fileno(), 2**26, 0).decode() for file in (self._out, self._err)]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def finish(self, code=0):
        return Result(self.process.wait(2 * waiting.PATIENCE), *self.printed()).expecting(code)


class User:
    def __init__(self, folder, env, cloud, name="alice"):
        self.cloud = cloud
        self.name = name
        self.folder = folder / f"{name}-project"
        self.home = folder / f"{name}-home"
        self.folder.mkdir()
        self.program = PROGRAM
        self.env = env | cloud.env | {"TRAINCTL_HOME": str(self.home), "TRAINCTL_OWNER": name}
        self.started = []
        self.workspace()

    def workspace(self, timings=(), **fields):
        if self.cloud.name != "local":
            timings = FEWER_REQUESTS | dict(timings)
        text = yaml.safe_dump({"timings": QUICK | dict(timings), **fields})
        (self.folder / "trainctl.workspace.yaml").write_text(text)

    def spec(self, run, files=(), nodes=1, resources=(), **fields):
        spec = {"cloud": self.cloud.name, "resources": {"nodes": nodes, **dict(resources)}, **fields}
        write_files(self.folder, {"spec.yaml": yaml.safe_dump(spec | {"run": textwrap.dedent(run)}), **dict(files)})

    def start(self, *arguments, stdin=""):
        self.started.append(Started([*self.program, *map(str, arguments)], self.folder, self.env, stdin))
        return self.started[-1]

    def fork(self, *arguments):
        self.started.append(forked.Fork(list(map(str, arguments)), self.folder, self.env))
        return self.started[-1]

    def run(self, *arguments, code=0, stdin=""):
        """Runs a command to its end, in a fork where that makes no difference. `start` always makes a new Python."""
        if not stdin and self.program is PROGRAM and forked.starts_alike(self.env):
            return self.fork(*arguments).finish(code)
        return self.start(*arguments, stdin=stdin).finish(code)

    def json(self, *arguments, code=0):
        return self.run(*arguments, "--json", code=code).json()

    def up(self, *arguments, code=0):
        return self.json("up", "--yes", *arguments, code=code)

    def logs(self, *arguments):
        return [line["text"] for line in self.json("logs", *arguments)]

    def download(self, *arguments):
        """The files' contents, by name."""
        into = Path(tempfile.mkdtemp(dir=self.folder.parent))
        return {name: (into / name).read_bytes() for name in self.json("download", *arguments, "-o", into)["files"]}
