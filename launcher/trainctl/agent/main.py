"""Starts an agent. A VM's bootstrap and the local supervisor both call `connect(...).run()`."""

import importlib
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainctl.agent.hosts import Host
from trainctl.agent.kept_node import KeptNode
from trainctl.agent.node import NOTICE, Node
from trainctl.agent.protocol.loop import Agent
from trainctl.agent.runtime.node_runtime import NodeRuntime
from trainctl.agent.sweep.lane import Lane
from trainctl.agent.telemetry.notifier import Notifier
from trainctl.errors import StorageError
from trainctl.records import keys
from trainctl.records.job import Job
from trainctl.records.nodes import NodeWarning
from trainctl.store.run import RunStore
from trainctl.system.retries import retry_for


def connect(config: dict[str, Any], folder: Path) -> Agent | Lane | KeptNode:
    """Whatever this raises is a boot failure. `folder` is the node's own, and survives a restart."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    threading.excepthook = _crash
    retrying = retry_for(config["patience"])
    host = retrying(_host_class(config["cloud"]), config, folder)
    run = RunStore(host.bucket, keys.launch_of(config["run"]))
    job = retrying(_read_run, run)
    try:
        folder = host.job_folder()
    except OSError as error:
        text = f"{host.vm} could not set up its local NVMe, so the job's files are on its smaller boot disk. {error}"
        retrying(run.put_warning, "local-disks", NodeWarning(time.time(), text))
    (folder / NOTICE).unlink(missing_ok=True)
    notifier = Notifier(job, host, folder, RunStore(host.bucket, config["run"])) if job.notify else None
    agent: Agent | Lane | KeptNode
    if job.sweep:
        agent = Lane(job, run, [lane.id for lane in job.lanes].index(config["run"]), host, folder, notifier)
    elif job.keep_nodes:
        agent = KeptNode(job, host, folder)
    else:
        agent = Agent(
            job,
            run,
            host,
            lambda node_id, wake: NodeRuntime(Node.open(job, run, host, folder, node_id, wake)),
            notifier=notifier,
        )
    # The handler may interrupt code that holds a lock, so the work is left to a thread.
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=agent.notice, daemon=True).start())
    return agent


def _host_class(cloud: str) -> Callable[[dict[str, Any], Path], Host]:
    module = importlib.import_module(f"trainctl.agent.hosts.{cloud}")
    host_class: Callable[[dict[str, Any], Path], Host] = getattr(module, f"{cloud.capitalize()}Host")
    return host_class


def _read_run(run: RunStore) -> Job:
    if (job := run.job()) is None:
        raise StorageError(f"{run.bucket.url}/{run.keys.job} is missing.")
    run.replay()
    return job


def _crash(failure: threading.ExceptHookArgs) -> None:
    """An agent with a dead thread would go on beating and never finish. A dead agent gets replaced."""
    threading.__excepthook__(failure)
    sys.stderr.flush()
    os._exit(1)
