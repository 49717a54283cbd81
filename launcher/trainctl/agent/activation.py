"""The variables that make a Python environment the job's."""

import json
import os
from pathlib import Path

OWN_ENVIRONMENT = "python"
"""With `boot_image.local`, this folder of a node has its virtual environment."""
SHARED_ENVIRONMENT = "shared"
"""In that folder, this links to the cached environment whose packages it uses."""
_OF_THE_BUILD = ("PATH", "HOME", "PWD", "OLDPWD", "SHLVL", "_", "LC_ALL", "LC_CTYPE", "MAMBA_ROOT_PREFIX", "MAMBA_EXE")


def conda_variables(environment: Path) -> dict[str, str]:
    """Returns what `conda activate` would set, apart from PATH. The recipe has recorded that."""
    try:
        variables = json.loads((environment / "activation.json").read_bytes())
    except (FileNotFoundError, ValueError):  # it is no conda environment, or is still being built
        return {}
    return {name: value for name, value in variables.items() if name not in _OF_THE_BUILD}


def local_variables(node_folder: Path, path: str) -> dict[str, str]:
    """The caller may have activated another environment, and uv would install into that."""
    own = node_folder / OWN_ENVIRONMENT
    folders = [str(own / "bin"), str(own / SHARED_ENVIRONMENT / "bin"), path]
    return conda_variables(own / SHARED_ENVIRONMENT) | {"PATH": os.pathsep.join(folders), "VIRTUAL_ENV": str(own)}
