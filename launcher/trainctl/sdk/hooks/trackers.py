"""Finds TensorBoard's event files, and makes W&B and MLflow continue one run across attempts."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from trainctl.sdk import metrics
from trainctl.sdk.hooks import link
from trainctl.sdk.hooks.patching import arguments_of, wrap

FLUSH_SECONDS = 5
MLFLOW_TAG = "trainctl.run"


def _report_events_in(folder: object) -> bool:
    """Says whether the folder is on this machine."""
    if not isinstance(folder, (str, os.PathLike)) or "://" in os.fspath(folder):
        return False
    link.send("events", folder=os.path.abspath(folder))
    return True


def install_event_writer(module: Any) -> None:
    def __init__(original: Any, *args: Any, **kwargs: Any) -> None:
        call = arguments_of(original, *args, **kwargs)
        call.apply_defaults()
        if _report_events_in(call.arguments.get("logdir")) and "flush_secs" in call.arguments:
            call.arguments["flush_secs"] = min(call.arguments["flush_secs"], FLUSH_SECONDS)  # the default is 120
        original(*call.args, **call.kwargs)

    wrap(module.EventFileWriter, "__init__", __init__)


def install_tensorflow(module: Any) -> None:
    def create_file_writer_v2(original: Any, *args: Any, **kwargs: Any) -> Any:
        call = arguments_of(original, *args, **kwargs)
        if _report_events_in(call.arguments.get("logdir")) and call.arguments.get("flush_millis") is None:
            call.arguments["flush_millis"] = 1000 * FLUSH_SECONDS
        return original(*call.args, **call.kwargs)

    wrap(module, "create_file_writer_v2", create_file_writer_v2)


def _tracked_id(tracker: str) -> str:
    """A job may open several runs, one after another or on each rank. Each gets the same id in every attempt."""
    cluster = link.settings()
    rank = os.environ.get("RANK") or str(cluster.node_rank * cluster.processes + int(os.environ.get("LOCAL_RANK", 0)))
    number = link.next_number(f"{tracker}-{rank}")
    return cluster.run + ("" if rank == "0" else f"-rank{rank}") + ("" if number == 1 else f"-{number}")


def install_wandb(module: Any) -> None:
    """The agent has set WANDB_RUN_ID and WANDB_RESUME, which alone would put all of a job's runs into one."""

    def init(original: Any, *args: Any, **kwargs: Any) -> Any:
        if os.environ.get("WANDB_RUN_ID") != link.settings().run or "WANDB_SWEEP_ID" in os.environ:
            return original(*args, **kwargs)
        is_chosen = any(kwargs.get(name) for name in ("id", "fork_from", "resume_from"))
        if not is_chosen and (module.run is None or kwargs.get("reinit")):
            kwargs["id"] = _tracked_id("wandb")
        return original(*args, **kwargs)

    def log(original: Any, run: Any, data: Any, step: Any = None, *args: Any, **kwargs: Any) -> Any:
        for name, value in data.items() if isinstance(data, dict) else ():
            with contextlib.suppress(TypeError):  # an image or a table is no metric
                metrics.log({name: value}, run.step if step is None else step)
        return original(run, data, step, *args, **kwargs)

    if hasattr(module, "init"):  # a folder of W&B's logs in the workdir can be imported under this name too
        wrap(module, "init", init)
        if "WANDB_SWEEP_PARAM_PATH" in os.environ:  # a sweep that was written for W&B reports only to W&B
            wrap(module.sdk.wandb_run.Run, "log", log)


def install_mlflow(module: Any) -> None:
    """MLflow's server chooses a run's id, so the run is found again by a tag."""
    earlier_params: dict[str, set[str]] = {}

    def create_run(original: Any, client: Any, *args: Any, **kwargs: Any) -> Any:
        call, name = arguments_of(original, client, *args, **kwargs), _tracked_id("mlflow")
        if os.environ.get("TRAINCTL_ATTEMPT") != "1":
            for run in client.search_runs([call.arguments["experiment_id"]], f"tags.`{MLFLOW_TAG}` = '{name}'"):
                earlier_params[run.info.run_id] = set(run.data.params)
                client.update_run(run.info.run_id, status="RUNNING")
                return client.get_run(run.info.run_id)
        call.arguments["tags"] = {**(call.arguments.get("tags") or {}), MLFLOW_TAG: name}
        return original(*call.args, **call.kwargs)

    # MLflow refuses a second value for a parameter, and a path or a time may differ in this attempt.
    def log_param(original: Any, client: Any, run_id: str, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        if key in earlier_params.get(run_id, ()):
            return value
        return original(client, run_id, key, value, *args, **kwargs)

    def log_batch(original: Any, *args: Any, **kwargs: Any) -> Any:
        call = arguments_of(original, *args, **kwargs)
        if logged := earlier_params.get(call.arguments["run_id"]):
            call.arguments["params"] = [param for param in call.arguments.get("params", ()) if param.key not in logged]
        return original(*call.args, **call.kwargs)

    for wrapper in (create_run, log_param, log_batch):
        wrap(module.MlflowClient, wrapper.__name__, wrapper)
