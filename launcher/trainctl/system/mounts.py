"""Unmounts FUSE file systems. One whose program was killed stays mounted, and fails every access."""

import shutil
import subprocess
from pathlib import Path

import psutil


def unmount_below(top: Path) -> None:
    top = top.parent.resolve() / top.name  # `top` may itself be such a mount
    for mounted in psutil.disk_partitions(all=True):
        if Path(mounted.mountpoint).is_relative_to(top):
            helper = shutil.which("fusermount3") or shutil.which("fusermount")
            command = [helper, "-u", "-z"] if helper else ["umount", "-f"]
            subprocess.run([*command, mounted.mountpoint], stdin=subprocess.DEVNULL, capture_output=True)
