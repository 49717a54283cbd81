"""Rewrites the agent's hash-locked dependencies. Run it after changing a version below."""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

LOCK = Path(__file__).parents[1] / "images/trainctl_images/agent.lock"
# The newest releases that still run on Python 3.10, which Ubuntu 22.04 has.
PINS = ("obstore==0.11.1", "psutil==7.2.2", "tenacity==9.1.4", "typing-extensions==4.15.0")
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
# Nodes are x86-64. Arm is for running the simulated cloud on such a machine.
PROCESSORS = ("x86_64", "aarch64")
GLIBCS = ("manylinux_2_28", "manylinux_2_24", "manylinux2014")


def hashes(pin: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        for python in PYTHONS:
            for processor in PROCESSORS:
                platforms = [f"--platform={tag}_{processor}" for tag in GLIBCS]
                options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={python}", *platforms]
                subprocess.run([sys.executable, "-m", "pip", "download", *options, "-d", folder, pin], check=True)
        return sorted(hashlib.sha256(wheel.read_bytes()).hexdigest() for wheel in Path(folder).iterdir())


if __name__ == "__main__":
    entries = (" \\\n    --hash=sha256:".join([pin, *hashes(pin)]) for pin in PINS)
    LOCK.write_text(
        "\n".join(["# What a node installs for the agent. Written by scripts/lock_agent.py.", *entries, ""])
    )
