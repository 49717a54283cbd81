"""What programs may rely on. `released/` lists it, and `make record` adds to those lists but never takes away."""

import importlib
import inspect
import shutil
from pathlib import Path

import pytest
import typer.main

from tests.support.user import REPOSITORY
from trainctl import errors
from trainctl.api import Client
from trainctl.cli.main import make_app
from trainctl.records.reasons import Reason, State
from trainctl.web.app import make_app as make_web_app

pytestmark = pytest.mark.recorded

USERS_OWN = {"env", "labels", "metrics", "params", "settings", "inputs", "metadata", "space", "values"}
"""The keys below these are the user's own words, or a cloud's."""
COMPONENTS = [f"trainctl_infra.{cloud}.{part}" for cloud in ("gcp", "azure") for part in ("workspace", "image", "run")]


@pytest.fixture
def promised(request):
    def check(name, present):
        path = Path(__file__).with_name("released") / f"{name}.txt"
        released = set(path.read_text().splitlines()) if path.exists() else set()
        if request.config.getoption("--record"):
            released |= set(present)
            path.write_text("".join(f"{line}\n" for line in sorted(released)))
        assert sorted(released - set(present)) == [], "This has been released, so it must go on working."
        assert sorted(set(present) - released) == [], "This is new. 'make record' makes it a promise."

    return check


def words_of(command, name):
    yield name
    for parameter in command.params:
        yield from (f"{name} {word}" for word in parameter.opts if word.startswith("-"))
    for word, inner in getattr(command, "commands", {}).items():
        yield from words_of(inner, f"{name} {word}")


def keys_of(value, path):
    if isinstance(value, list):
        for item in value:
            yield from keys_of(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            if key not in USERS_OWN and not path.endswith(".recipe"):
                yield from keys_of(item, f"{path}.{key}")


def fields_of(schema, definitions, path):
    for part in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from fields_of(part, definitions, path)
    if "$ref" in schema:
        yield from fields_of(definitions[schema["$ref"].rpartition("/")[2]], definitions, path)
    if isinstance(named := schema.get("additionalProperties"), dict):
        yield from fields_of(named, definitions, f"{path}.NAME")
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from fields_of(field, definitions, f"{path}.{name}")


def parameters_of(value):
    """Callers make a client, and get its runs and results ready-made."""
    is_ready_made = inspect.isclass(value) and value.__module__.startswith("trainctl.api") and value is not Client
    if is_ready_made or not (inspect.isclass(value) or inspect.isfunction(value)):
        return []
    return [name for name in inspect.signature(value).parameters if name != "self" and not name.startswith("_")]


def test_commands_and_flags(promised):
    promised("commands", list(words_of(typer.main.get_command(make_app()), "trainctl")))


def test_fields_of_the_spec_and_the_workspace(promised, cli):
    schemas = {"spec": cli("schema").json(), "workspace": cli("schema", "--for-workspace").json()}
    promised("fields", [field for name, one in schemas.items() for field in fields_of(one, one["$defs"], name)])


def test_routes(promised):
    promised("routes", [rule.rule for rule in make_web_app(None).url_map.iter_rules()])


def test_python_names(promised):
    def names(module):
        defined = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        for name in getattr(module, "__all__", [name for name in defined if name.startswith(("Gcp", "Azure"))]):
            yield (label := f"{module.__name__}.{name}")
            if callable(value := getattr(module, name)):
                yield from (f"{label}({parameter})" for parameter in parameters_of(value))
                for member in (member for member in vars(value) if not member.startswith("_")):
                    yield f"{label}.{member}"
                    yield from (f"{label}.{member}({parameter})" for parameter in parameters_of(vars(value)[member]))

    modules = map(importlib.import_module, ["trainctl", "trainctl.api", "trainctl_images", *COMPONENTS])
    exceptions = [f"trainctl.errors.{name}" for name, value in vars(errors).items() if inspect.isclass(value)]
    promised("python", [*exceptions, *(name for module in modules for name in names(module))])


def test_keys_of_json_and_the_jobs_variables(promised, user):
    shutil.copytree(REPOSITORY / "tests/records/format-1", user.home / "bucket")
    sweep = {
        "trials": 1,
        "metric": "loss",
        "goal": "minimize",
        "sampler": "random",
        "space": {"LR": {"distribution": "uniform", "min": 0, "max": 1}},
    }
    script = """env -0 | cut -z -d= -f1 | tr '\\0' '\\n'; echo '{"loss": 1}' >> $TRAINCTL_METRICS_FILE"""
    user.spec(script, sweep=sweep)
    stored, printed = "stored-hxj5e6qx", {"up": user.up()}
    variables = {name for name in user.logs() if name.startswith(("TRAINCTL_", "PET_", "NUM_", "NODE_", "MASTER_"))}
    for command in (
        ["trials"],
        ["status", stored],
        ["logs", stored],
        ["metrics", stored],
        ["download", stored, "-o", "out"],
        ["model", "register", stored, "result.txt", "--name", "model"],
        ["team"],
        ["validate"],
        ["preview", "--cloud", "gcp"],
        ["doctor", "spec.yaml"],
        ["gpus"],
    ):
        printed[command[0]] = user.json(*command)
    promised("json", {key for name, value in printed.items() for key in keys_of(value, name)})
    promised("variables", variables - user.env.keys() - {"TRAINCTL_GROUP", "TRAINCTL_VM", "TRAINCTL_COMMAND"})
    promised("states", [*(f"state {state}" for state in State), *(f"reason {reason}" for reason in Reason)])
