"""Rewrites the hash-locked packages that nodes install, in all lock files or in those named."""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
# Ubuntu 22.04 has Python 3.10.
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
MARKERS = {"": PYTHONS, 'python_version < "3.11"': PYTHONS[:1], 'python_version >= "3.11"': PYTHONS[1:]}
_, OLD, NEW = MARKERS
LOCKS = {
    "images/trainctl_images/agent.lock": (
        "the agent",
        ("obstore==0.11.1", "psutil==7.2.2", "tenacity==9.1.4", "typing-extensions==4.15.0"),
    ),
    "images/trainctl_images/installer.lock": ("installing other packages", ("uv==0.13.15",)),
    "launcher/trainctl/tuning/optuna.lock": (
        "a sweep's sampler",
        (
            *("colorlog==6.12.0", "optuna==5.1.0", "packaging==26.4", "tqdm==4.70.2"),
            *(f"numpy==2.2.6 ; {OLD}", f"numpy==2.4.6 ; {NEW}"),
        ),
    ),
    "launcher/trainctl/messages/apprise.lock": (
        "notifications",
        (
            *("apprise==2.4.0", "certifi==2026.10.19.post1", "charset-normalizer==3.5.3", "idna==3.22"),
            *("markdown==3.10", "oauthlib==4.0.1", "pyyaml==6.0.5", "requests==2.34.2"),
            *("requests-oauthlib==2.0.0", "urllib3==2.8.1"),
        ),
    ),
    "launcher/trainctl/tuning/gp.lock": (
        "the GP sampler, beside the image's torch",
        ("greenlet==3.5.6", f"scipy==1.15.3 ; {OLD}", f"scipy==1.17.1 ; {NEW}"),
    ),
}
# Nodes are x86-64. Arm is for running the simulated cloud on such a machine.
PROCESSORS = ("x86_64", "aarch64")
GLIBCS = ("manylinux_2_28", "manylinux_2_24", "manylinux2014")


def hashes(requirement: str) -> list[str]:
    pin, _, marker = requirement.partition(" ; ")
    with tempfile.TemporaryDirectory() as folder:
        for python in MARKERS[marker]:
            for processor in PROCESSORS:
                platforms = [f"--platform={tag}_{processor}" for tag in GLIBCS]
                options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={python}", *platforms]
                subprocess.run([sys.executable, "-m", "pip", "download", *options, "-d", folder, pin], check=True)
        return sorted(hashlib.sha256(wheel.read_bytes()).hexdigest() for wheel in Path(folder).iterdir())


if __name__ == "__main__":
    for path in sys.argv[1:] or LOCKS:
        purpose, pins = LOCKS[path]
        entries = (" \\\n    --hash=sha256:".join([pin, *hashes(pin)]) for pin in pins)
        heading = f"# What a node installs for {purpose}. Written by scripts/lock_nodes.py."
        (REPOSITORY / path).write_text("\n".join([heading, *entries, ""]))
