"""Does once, in the process that `forked` makes its forks of, what every command would do as it starts."""

import gc
import importlib
import shutil
from pathlib import Path

import trainctl
from trainctl.packaging.agent_zip import agent_zip
from trainctl.spec.fields import Section
from trainctl.system.progress import Progress
from trainctl_images import templating

_NOT_FOR_COMMANDS = {"__main__", "agent", "sdk", "starter", "web"}
_OF_LIBRARIES = [
    *("azure.identity", "azure.core.pipeline.transport._requests_basic", "pydantic.type_adapter", "pytest"),
    *(f"pulumi_gcp.{name}" for name in ("secretmanager", "serviceaccount", "storage")),
    *(
        f"pulumi_azure_native.{name}"
        for name in ("authorization", "keyvault", "logic", "monitor", "network", "storage")
    ),
]


def _own_modules():
    package = Path(trainctl.__file__).parent
    for path in sorted(package.rglob("*.py")):
        parts = path.relative_to(package.parent).with_suffix("").parts
        if not _NOT_FOR_COMMANDS.intersection(parts):
            yield ".".join(parts).removesuffix(".__init__")


def _build_validators(model):
    for subclass in model.__subclasses__():
        subclass.model_rebuild()
        _build_validators(subclass)


for name in (*_OF_LIBRARIES, *_own_modules()):
    hasattr(importlib.import_module(name), "__all__")  # a provider's module is loaded only when a name is looked up
_build_validators(Section)
agent_zip()
for name in (templates := templating._templates()).list_templates(["j2"]):
    templates.get_template(name)
if shutil.which("pulumi"):
    importlib.import_module("trainctl.clouds.pulumi.engine").find_engine(Progress())
gc.freeze()
