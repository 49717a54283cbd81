"""A real Linux VM in the place of a simulated one. Its network has no route but to the test's own servers."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.simcloud.machine import Image
from tests.simcloud.web import Response, Server
from tests.support.user import TOOLS

BOOT = TOOLS / "boot"
NVME_MB = 48
OUTSIDE = "10.0.2.100"
"""The address at which the guest finds the forwarded ports."""


class QemuMachine:
    def __init__(self, root, user_data, software, env, complaints, image, hardware):
        self.image, self._software = image, software
        self.console, self._disk = root.with_suffix(".log"), root.with_suffix(".qcow2")
        seed = {"/user-data": user_data, "/meta-data": f"instance-id: {root.name}\nlocal-hostname: node\n"}
        self._seed = Server(lambda request: Response(seed.get(request.path, "").encode()), complaints)
        ports = {self._seed.server_port, *map(int, re.findall(r"127\.0\.0\.1:(\d+)", " ".join(env.values())))}
        forwards = (f"guestfwd=tcp:{OUTSIDE}:{port}-cmd:socat -t 60 STDIO TCP:127.0.0.1:{port}" for port in ports)
        kernel = [
            "root=/dev/vda rw console=ttyS0 quiet mitigations=off systemd.journald.forward_to_console=1",
            f"ds=nocloud-net;s=http://{OUTSIDE}:{self._seed.server_port}/",
            *(f"systemd.setenv={name}={value.replace('127.0.0.1', OUTSIDE)}" for name, value in env.items()),
        ]
        base = [image.folder / "disk", "-F", "qcow2"] if image.folder else [BOOT / "disk.ext4", "-F", "raw"]
        subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", "-b", *base, self._disk], check=True)
        options = {
            "-m": "1536",
            "-display": "none",
            "-serial": f"file:{self.console}",
            "-kernel": BOOT / "kernel",
            "-initrd": BOOT / "initrd",
            "-append": " ".join(kernel),
            "-drive": f"file={self._disk},if=virtio",
            "-nic": ",".join(["user,model=virtio-net-pci,restrict=on", *forwards]),
            "-device": "virtio-rng-pci",
        }
        words = [word for pair in options.items() for word in pair]
        self._local_disks = [root.with_suffix(f".nvme{number}") for number in range(hardware.nvme_disks)]
        for number, path in enumerate(self._local_disks):
            subprocess.run(["qemu-img", "create", "-q", "-f", "raw", path, f"{NVME_MB}M"], check=True)
            words += ["-drive", f"file={path},if=none,format=raw,id=local{number}"]
            words += ["-device", f"nvme,drive=local{number},serial=local-nvme-ssd-{number}"]
        self._process = subprocess.Popen(["qemu-system-x86_64", *words])

    def power_off(self, patience=0):
        self._process.terminate()
        self._process.wait()

    def capture(self, size_gb):
        folder = Path(tempfile.mkdtemp(dir=self._software.folder))
        shutil.copy(self._disk, folder / "disk")
        return Image(size_gb, folder=folder)

    def erase(self):
        self._seed.close()
        for path in (self._disk, *self._local_disks):
            path.unlink()
