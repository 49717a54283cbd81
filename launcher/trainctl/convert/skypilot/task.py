"""A task's top-level fields."""

import re
import shlex
from typing import Any

from trainctl.convert.draft import Draft
from trainctl.convert.fields import Fields, Inexpressible
from trainctl.convert.skypilot import mounts, resources
from trainctl.convert.skypilot.scripts import Scripts

_VARIABLE = re.compile(r"\$\{?\b([A-Za-z_]\w*)\b\}?")
_DOCKER_PASSWORD = "SKYPILOT_DOCKER_PASSWORD"


def convert(task: Fields, draft: Draft) -> None:
    scripts = Scripts(draft, task.text("setup"), task.text("run"))
    if not scripts.run.strip():
        raise Inexpressible("the task has no 'run', and a trainctl run ends when its command does. Add one.")
    draft.put("name", task.text("name"))
    if (nodes := task.number("num_nodes", 1)) != 1:
        draft.put("resources.nodes", nodes)
    resources.convert(task, draft)
    values = _variables(task, draft)
    _workdir(task, _filled_in(task.take("workdir"), values), draft, scripts)
    mounts.convert(task, _filled_in(task.mapping("file_mounts"), values), draft, scripts)
    for name in ("service", "pool"):
        if task.take(name) is not None:
            draft.note(name, "trainctl runs the command once, with no replicas and no endpoint, so this is left out.")
    for path in task.mapping("volumes"):
        draft.note(f"volumes.{path}", "trainctl has no volumes, so this is left out. Use 'inputs' and 'outputs'.")
    scripts.finish()
    draft.note("limits.time", "trainctl ends a run after 24h, and SkyPilot does not. Set this if the job needs longer.")


def _variables(task: Fields, draft: Draft) -> dict[str, str]:
    """Returns the values that SkyPilot would fill into paths. Those of secrets stay out of the spec."""
    envs, values = task.mapping("envs"), {}
    secrets = task.take("secrets", {})
    if not isinstance(secrets, dict | list):
        raise Inexpressible("secrets: expected indented lines of 'NAME: value'.")
    secret_names = [str(name).removeprefix("secrets:") for name in secrets]
    if "container" in draft.spec and _DOCKER_PASSWORD in [*envs, *secret_names]:
        _registry_login(envs, draft)
        secret_names = [name for name in secret_names if name != _DOCKER_PASSWORD]
    for name, value in envs.items():
        if value is None:
            draft.add_secret(name)
            advice = "Export it before 'trainctl up', or give it a value under 'env'."
            draft.note(f"envs.{name}", f"it has no value, so it is listed in 'secrets'. {advice}")
        else:
            values[name] = str(value)
            draft.add_variable(name, values[name])
    for name in secret_names:
        draft.add_secret(name)
        draft.note(f"secrets.{name}", "a spec holds no secret's value. Export it before 'trainctl up'.")
    return values


def _registry_login(envs: dict[str, Any], draft: Draft) -> None:
    image, server = draft.spec["container"], envs.pop("SKYPILOT_DOCKER_SERVER", None)
    if server and not image.startswith(f"{server}/"):
        draft.spec["container"] = image = f"{server}/{image}"
    envs.pop(_DOCKER_PASSWORD, None)
    if username := envs.pop("SKYPILOT_DOCKER_USERNAME", None):
        draft.spec["container"] = {"image": image, "username": str(username), "password": _DOCKER_PASSWORD}
        draft.note(_DOCKER_PASSWORD, "a spec holds no password. Export it before 'trainctl up'.")
    else:
        draft.note(_DOCKER_PASSWORD, "it has no user name, so the image is pulled with the node's own identity.")


def _filled_in(value: Any, variables: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {_filled_in(key, variables): _filled_in(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled_in(item, variables) for item in value]
    return _VARIABLE.sub(lambda match: variables.get(match[1], match[0]), value) if isinstance(value, str) else value


def _workdir(task: Fields, workdir: object, draft: Draft, scripts: Scripts) -> None:
    if isinstance(workdir, dict):
        repository = task.inner(workdir, "workdir")
        url, ref = repository.required("url"), repository.text("ref")
        scripts.preparation.append(f"git init -q . && git fetch -q {shlex.join([url, ref or 'HEAD'])} || exit")
        scripts.preparation.append("git checkout -qf FETCH_HEAD || exit")
        advice = "If it is private, clone it yourself, make that the 'workdir' and remove those lines."
        draft.note("workdir", f"'setup' checks out the repository over the spec's folder, with no login. {advice}")
    elif workdir:
        draft.put("workdir", mounts.local_path(str(workdir), "workdir", draft))
    else:
        draft.note("workdir", "SkyPilot starts this task in an empty folder, and trainctl in a copy of the spec's.")
