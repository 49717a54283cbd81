"""What nvidia-smi has printed on real machines, and a stand-in that plays it back."""

import os

_HEADS = "index, utilization.gpu [%], memory.used [MiB], memory.total [MiB]\n"

# Rows from logs that their owners have published on GitHub.
BUSY = _HEADS + "0, 99 %, 24859 MiB, 32607 MiB\n1, 50 %, 17519 MiB, 32607 MiB\n"
ONE_BUSY = _HEADS + "0, 0 %, 0 MiB, 24564 MiB\n1, 95 %, 15117 MiB, 24564 MiB\n"
IDLE = (
    "index, name, utilization.gpu [%], memory.used [MiB], memory.total [MiB]\n"
    "0, Quadro RTX 5000, 0 %, 1 MiB, 16384 MiB\n"
    "1, Quadro RTX 5000, 0 %, 1 MiB, 16384 MiB\n"
)
# From https://github.com/Stability-AI/StableSwarmUI/issues/388
MIG = (
    "name, driver_version, temperature.gpu, utilization.gpu [%], utilization.memory [%], memory.total [MiB], "
    "memory.free [MiB], memory.used [MiB]\n"
    "NVIDIA A100-SXM4-80GB, 535.161.08, 47, [N/A], [N/A], [Insufficient Permissions], [Insufficient Permissions], "
    "[Insufficient Permissions]\n"
)
BROKEN = "Failed to initialize NVML: Driver/library version mismatch\n"

_PROGRAM = """#!/bin/sh
case $* in
  *=uuid*) printf 'GPU-%s\\n' a b c d ;;
  *--id=GPU-a,GPU-b) cat {folder}/0 ;;
  *) cat {folder}/1 ;;
esac
"""


class Gpus:
    """Four of them, for two local nodes."""

    def __init__(self, user, folder):
        self._folder = folder
        folder.mkdir()
        (folder / "nvidia-smi").write_text(_PROGRAM.format(folder=folder))
        (folder / "nvidia-smi").chmod(0o755)
        user.env["PATH"] = f"{folder}{os.pathsep}{user.env['PATH']}"
        del user.env["CUDA_VISIBLE_DEVICES"]

    def show(self, *by_node):
        for node, text in enumerate(by_node):
            (self._folder / "new").write_text(text)
            (self._folder / "new").replace(self._folder / str(node))
