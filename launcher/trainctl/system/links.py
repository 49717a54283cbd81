"""Links to inputs, at paths of the user's choice."""

import contextlib
from pathlib import Path

from trainctl.system import folders

LINK_RECORDS = "links"
"""This folder of a local group has a link to each link that its nodes have made on the caller's disk."""

_SCRIPT = """
link=${2/#\\~/$HOME}
if [ "$(readlink "$link")" = "$1" ]; then exit 0; fi
rmdir "$link" 2>/dev/null
if [ -e "$link" ] || [ -L "$link" ]; then echo "$link exists, and is not an empty folder" >&2; exit 1; fi
mkdir -p "$(dirname "$link")" && ln -s "$1" "$link"
"""


def link_command(path: str, target: Path) -> list[str]:
    """Returns the command that makes a link on a VM or in a container."""
    return ["bash", "-c", _SCRIPT, "trainctl", str(target), path]


def remove_links_into(group: Path) -> None:
    for record in folders.matching(group, f"{LINK_RECORDS}/*"):
        with contextlib.suppress(OSError):
            if record.readlink().readlink().is_relative_to(group.resolve()):
                record.readlink().unlink()
