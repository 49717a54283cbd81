"""INCL's layout of a sweep file, `hpo_meta` and `job_meta`, rewritten as a spec. Each value keeps its line."""

from typing import Any

from trainctl.spec.document import Blank, Document
from trainctl.spec.faults import KeyPath, quoted, suggest

_FIELDS: dict[str, Any] = {
    "hpo_meta": {
        "name": "name",
        "num_total_trial": "sweep.trials",
        "num_parallel": "sweep.parallel",
        "metric": {"name": "sweep.metric", "goal": "sweep.goal"},
        "search_space": "sweep.space",
        **{name: f"sweep.{name}" for name in ("sampler", "pruner", "seed", "trial_time", "rank_by")},
    },
    "job_meta": {
        "script": "run",
        "gpu_type": "resources.gpus",
        "gpu_num": None,
        "node_num": "resources.nodes",
        "machine_type": "resources.machine",
        "disk_size": "resources.disk",
        "docker_image": "container",
    },
}


def rewrite(document: Document) -> None:
    """A spec's own fields, such as `cloud`, may stand beside the two blocks."""
    blocks = {name: document.data.pop(name) for name in _FIELDS if name in document.data}
    if isinstance(job := blocks.get("job_meta"), dict):
        _join_gpus(job, document)
    if isinstance(search := blocks.get("hpo_meta"), dict):
        document.places.setdefault(("sweep",), document.place(("hpo_meta",)))
        if isinstance(search.get("search_space"), list):
            search["search_space"] = _by_name(search["search_space"], document)
    _translate(blocks, _FIELDS, (), document)


def _join_gpus(job: dict[str, Any], document: Document) -> None:
    kind, count = job.get("gpu_type"), job.get("gpu_num")
    if count == "0":
        job.pop("gpu_type", None)
    elif count and not isinstance(count, Blank):
        if kind and not isinstance(kind, Blank):
            job["gpu_type"] = f"{kind}:{count}"
        else:
            document.fault(("job_meta", "gpu_num"), "gpu_num needs a gpu_type. Add one like 'gpu_type: t4'.")


def _by_name(listed: list[Any], document: Document) -> dict[str, Any]:
    space: dict[str, Any] = {}
    for index, setting in enumerate(listed):
        path = ("hpo_meta", "search_space", index)
        if not isinstance(setting, dict) or not isinstance(name := setting.pop("name", None), str):
            document.fault(path, "search_space: this entry has no name. Begin it like '- name: lr'.")
        elif name in space:
            document.fault(path, f"search_space: {quoted(name)} is given twice. Keep one.")
        else:
            space[name] = setting
            document.also_at(path, (*path[:-1], name))
    return space


def _translate(block: Any, fields: dict[str, Any], path: KeyPath, document: Document) -> None:
    where = ".".join(map(str, path))
    if not isinstance(block, dict):
        document.fault(path, f"{where}: expected indented lines like '{next(iter(fields))}: value'.")
        return
    for name, value in block.items():
        if name not in fields:
            document.fault((*path, name), f"unknown field {quoted(name)} in {where}. {suggest(name, list(fields))}")
        elif isinstance(target := fields[name], dict):
            _translate(value, target, (*path, name), document)
        elif target:
            _put(value, (*path, name), target, document)


def _put(value: Any, source: KeyPath, target: str, document: Document) -> None:
    *parents, name = path = tuple(target.split("."))
    section = document.data.setdefault(parents[0], {}) if parents else document.data
    if not isinstance(section, dict) or name in section:
        document.fault(source, f"this file also sets '{target}'. Keep one of the two.")
        return
    section[name] = value
    document.also_at(source, path)
