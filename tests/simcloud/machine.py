"""A VM: a folder for its root, and a tree of processes, made from cloud-init's text and nothing else.

Paths of the system's folders are moved below the root, in files and commands alike. Only what needs hardware or a
whole machine is a shim, which records its call.
"""

import base64
import configparser
import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from tests.simcloud.hardware import SHIMS as HARDWARE_SHIMS

MARKER = "SIMCLOUD_VM"
SHIMS = {
    **dict.fromkeys(
        ["systemctl", "mount", "modprobe", "rmmod", "chown", "cloud-init", "waagent", "sync", "snap", "curl", "dpkg"],
        "",
    ),
    **HARDWARE_SHIMS,
    "docker": '[ "$1" != logs ] || echo "Buffer manager initialization complete"',
    "dpkg-deb": "install -D /dev/null ${3}/usr/src/dmabuf-import-helper-1/import-helper.c",
    "apt-get": """
        for word; do case $word in
            no-such-*) echo "E: Unable to locate package $word"; exit 100 ;;
            purge) case "$*" in *--allow-change-held-packages*) ;; *)
                [ ! -e /var/held ] || { echo "E: Held packages were changed and -y was used."; exit 100; } ;; esac ;;
            gcsfuse) mkdir -p /usr/local/bin && ln -s "$SIMCLOUD_GCSFUSE" /usr/local/bin/gcsfuse ;;
            nvidia-driver-*) echo "$word" | sed 's/[^0-9]//g; s/$/.95.05/' > /var/driver ;;
        esac; done""",
    "dmesg": 'cat "$HOME/kernel.log"',
    "modinfo": "cat /var/driver",
    "nvidia-smi": """
        [ -e /var/driver ] || { echo "NVIDIA-SMI has failed: it could not communicate with the driver."; exit 9; }
        yes 'NVIDIA GPU, 0' | head -n "$SIMCLOUD_GPUS" """,
}
PYTHON = """
    [ "$1 $2" = "-m venv" ] || exec {python} "$@"
    {python} "$@" --without-pip
    for folder; do :; done
    ln -s "$(dirname {python})"/../lib/python*/site-packages/pip "$folder"/lib/python*/site-packages/
    printf '#!/bin/sh\\nexec "$(dirname "$0")/python" -m pip "$@"\\n' > "$folder/bin/pip"
    chmod +x "$folder/bin/pip" """
"""A new environment gets a link to the system's pip, since installing and compiling one takes seconds."""
SOFT_OFF = 2
"""Seconds from SIGTERM to power-off."""

_SYSTEM_PATH = re.compile(
    r"(?<![\w./}-])/(?=(etc|opt|var|dev/disk|sys/(block|class)|usr/(local|share|src|bin/python3))\b)"
)
_KEYS = {"users", "write_files", "runcmd"}
_FILE_KEYS = {"path", "content", "permissions", "encoding"}
_SERVICE_KEYS = {
    *(
        "User",
        "StateDirectory",
        "WorkingDirectory",
        "ExecStart",
        "Restart",
        "RestartSec",
        "KillMode",
        "TimeoutStopSec",
        "OOMPolicy",
    ),
    *("TasksMax", "LimitNOFILE", "LimitMEMLOCK"),
}


def _only(known, given, what):
    assert set(given) <= known, f"the simulated node does not know the {what} {set(given) - known}"


def _script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def kill_marked(name, value):
    """Until none is left, since a dying process may have just started another."""
    while True:
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                if process.environ().get(name, "").startswith(value):
                    found += [process, *process.children(recursive=True)]
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        if not found:
            return
        time.sleep(0.01)


def unmount_all(folder):
    """A FUSE mount outlives its program, and here it would outlive its VM too."""
    for mounted in psutil.disk_partitions(all=True):
        if mounted.mountpoint.startswith(f"{folder}/"):
            subprocess.run(["fusermount3", "-u", "-z", mounted.mountpoint], check=True)


@dataclass(frozen=True)
class Image:
    size_gb: int
    driver: str | None = None
    folder: Path | None = None
    family: str | None = None
    holds_packages: bool = False
    """Azure's HPC images hold NVIDIA's container toolkit."""


def _copy_disk(source, target):
    """Programs name the root that they were installed under, so that changes too."""

    def copy(old, new):
        if re.search("/site-packages/|/opt/trainctl/(agent|uv)/", old):
            return os.link(old, new)
        Path(new).write_bytes(Path(old).read_bytes().replace(bytes(source), bytes(target)))
        return shutil.copymode(old, new)

    for name in ("etc", "opt", "var", "usr/local"):
        if (source / name).exists():
            shutil.copytree(source / name, target / name, symlinks=True, copy_function=copy)


class Machine:
    def __init__(self, root, user_data, software, env, complaints, image, hardware):
        """`software` is what every image has installed. `env` holds this VM's endpoints."""
        self.image, self._hardware = image, hardware
        self.has_restarted = False
        self._units = {}
        self.root = Path(root)
        self.console = self.root.with_suffix(".log")
        self._software = software
        self._users = {"root"}
        self._services = {}
        self._off = threading.Event()
        self._starting = threading.Lock()
        self._complaints = complaints
        path = [self.root / "usr/local/bin", self.root / "shims", self.root / "usr/bin"]
        self._env = {
            **software.env,
            **env,
            MARKER: f"{self.root}/",
            "HOME": str(self.root / "home"),
            "PATH": ":".join([*map(str, path), "/usr/bin", "/bin"]),
            "GLOO_SOCKET_IFNAME": "lo",
            "SIMCLOUD_GPUS": str(hardware.gpus - software.missing_gpus),
            "OMP_NUM_THREADS": "1",
        }
        self._thread = threading.Thread(target=self._live, args=(user_data,), daemon=True)
        self._thread.start()

    def calls(self):
        """Of the shims, each as a list of words."""
        log = self.root / "shims.log"
        return [line.split("\t")[:-1] for line in log.read_text().split("\n")[:-1]] if log.exists() else []

    def power_off(self, patience=0):
        """With patience, services get SIGTERM first, as systemd gives it on an ACPI soft-off."""
        with self._starting:
            self._off.set()
        give_up = time.monotonic() + patience
        for process in self._services.values() if patience else ():
            process.send_signal(signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0, give_up - time.monotonic()))
        kill_marked(MARKER, f"{self.root}/")
        self._thread.join()
        for process in self._services.values():
            process.wait()

    def capture(self, size_gb):
        """An image of the disk, which outlives this test."""
        assert ["cloud-init", "clean"] in [call[:2] for call in self.calls()], "cloud-init would not run again"
        folder = Path(tempfile.mkdtemp(dir=self._software.folder))
        _copy_disk(self.root, folder)
        return Image(size_gb, folder=folder)

    def erase(self):
        unmount_all(self.root)
        shutil.rmtree(self.root, ignore_errors=True)

    def _live(self, user_data):
        try:
            self._install_system()
            if self._software.cloud_init:
                self._cloud_init(user_data)
            while not self._off.wait(0.25):
                self._supervise()
        except Exception as error:
            self._complaints.append(f"{self.root.name}: {error!r}")

    def _moved(self, text):
        return _SYSTEM_PATH.sub(f"{self.root}/", text)

    def _install_system(self):
        (self.root / "home").mkdir(parents=True, exist_ok=True)
        if self.image.folder:
            _copy_disk(self.image.folder, self.root)
        for folder in ("var", "usr/src", "etc/apt/sources.list.d", "etc/udev/rules.d"):
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        (self.root / "etc/os-release").write_text('VERSION_ID="24.04"\nVERSION_CODENAME=noble\n')
        self._hardware.show_in(self.root, self._software.ports_down)
        if self.image.driver:
            (self.root / "var/driver").write_text(self.image.driver)
        if self.image.holds_packages:
            (self.root / "var/held").touch()
        _script(self.root / "usr/bin/python3", PYTHON.format(python=shlex.quote(str(self._software.python))))
        _script(self.root / "shims/sudo", 'exec env "$@"')
        log = shlex.quote(str(self.root / "shims.log"))
        for name, effect in SHIMS.items():
            record = f"""printf '%s\\n' "$(printf '%s\\t' {name} "$@")" >> {log}"""
            _script(self.root / "shims" / name, f"{record}\n{self._moved(effect)}")

    def _cloud_init(self, user_data):
        assert user_data.startswith("#cloud-config\n"), "cloud-init ignores user data with another first line"
        config = yaml.safe_load(user_data)
        _only(_KEYS, config, "cloud-init key")
        self._users |= {user["name"] for user in config.get("users", []) if user != "default"}
        for file in config.get("write_files", []):
            _only(_FILE_KEYS, file, "key of write_files")
            path, text = self.root / file["path"].lstrip("/"), file["content"]
            if "encoding" in file:
                assert file["encoding"] == "b64"
                text = base64.b64decode(text).decode()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self._moved(text))
            path.chmod(int(file.get("permissions", "0644"), 8))
        for command in config.get("runcmd", []):
            if process := self._spawn(["sh", "-c", command] if isinstance(command, str) else command):
                process.wait()

    def _spawn(self, words, cwd=None, **env):
        with self._starting, self.console.open("ab") as console:
            if self._off.is_set():
                return None
            return subprocess.Popen(
                [self._moved(word) for word in words],
                cwd=cwd or self.root,
                env=self._env | env,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )

    def _supervise(self):
        starts = (call for call in self.calls() if call[0] == "systemctl" and call[1] != "mask")
        for name in (call[-1] for call in starts if {"--now", "start"} & set(call)):
            service, running = self._unit(name), self._services.get(name)
            if running and (running.poll() is None or service.get("Restart") != "always"):
                continue
            if running:  # systemd ends all that the service started before it starts it again
                self.has_restarted = True
                kill_marked(MARKER, f"{self.root}/")
                self._off.wait(float(service["RestartSec"]) / 10)
            (state := self.root / "var/lib" / service.get("StateDirectory", "")).mkdir(parents=True, exist_ok=True)
            words, cwd = shlex.split(service["ExecStart"]), service.get("WorkingDirectory")
            if process := self._spawn(words, cwd, STATE_DIRECTORY=str(state)):
                self._services[name] = process

    def _unit(self, name):
        if name not in self._units:
            unit = configparser.ConfigParser(interpolation=None)
            unit.optionxform = str
            unit.read_string((self.root / "etc/systemd/system" / name).read_text())
            self._units[name] = service = unit["Service"]
            _only(_SERVICE_KEYS, service, "service setting")
            assert service["User"] in self._users, f"there is no user {service['User']}"
        return self._units[name]
