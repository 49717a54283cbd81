"""The Python environment that a plan's nodes complete or build."""

import hashlib
import json
import sys
from pathlib import Path

from trainctl.plan.recipe import python_recipe
from trainctl.records.environment import Dependencies, Environment, LocalBuild
from trainctl.spec.model import Spec
from trainctl_images.recipe import LOCAL_SCRIPT


def environment_for(spec: Spec, dependencies: Dependencies, has_image: bool, cache: Path) -> Environment:
    if has_image:
        return Environment(dependencies)
    if not spec.boot_image.local:
        return Environment(dependencies, is_set_aside=True)
    files = python_recipe(spec, dependencies, base="").local_files
    default_python = "" if dependencies.python or dependencies.conda else sys.base_prefix
    digest = hashlib.sha256(json.dumps([files, default_python]).encode()).hexdigest()[:16]
    return Environment(dependencies, LocalBuild(str(cache / digest), files, LOCAL_SCRIPT))
