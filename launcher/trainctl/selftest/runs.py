"""Plans, launches and watches the selftest's runs, and removes them."""

import json
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

from trainctl.cleanup.destroy import destroy
from trainctl.errors import CloudError
from trainctl.launch.prepare import Prepared, pack_code, prepare
from trainctl.launch.provision import LaunchRequest, provision
from trainctl.plan import policy
from trainctl.reports.lines import lines_of
from trainctl.runs import launches
from trainctl.runs.finder import RunFinder
from trainctl.runs.run import Run
from trainctl.selftest.report import Failed
from trainctl.spec.load import load_spec
from trainctl.spec.units import format_duration

T = TypeVar("T")
SECRET = "SELFTEST_SECRET"


class TestRuns:
    """Every run has one name, which no other run has, so that even one whose launch broke off is found again."""

    def __init__(self, cloud: str, workspace_file: Path | None, finder: RunFinder, folder: Path) -> None:
        self._cloud, self._workspace_file, self._finder, self._folder = cloud, workspace_file, finder, folder
        self._progress, self._name = finder.progress, f"selftest-{secrets.token_hex(3)}"
        self.secret = secrets.token_hex(16)
        with resources.as_file(resources.files(__package__) / "job.py") as job:
            shutil.copy(job, folder)

    def plan(self, run: str, nodes: int, spot: bool, gpu: str | None = None) -> Prepared:
        rules = self._finder.workspace.policy
        spec: dict[str, Any] = {
            "name": self._name,
            "cloud": self._cloud,
            "workdir": str(self._folder),
            "labels": {
                label: "selftest" for label in rules.required_labels if label not in self._finder.workspace.labels
            },
            "resources": {"nodes": nodes, "spot": spot or rules.require_spot, "disk": "10GB", "placement": "none"},
            "boot_image": {"run": f"echo {self._name} > /opt/trainctl/selftest"},  # so that no earlier image serves
            "secrets": [SECRET],
            "limits": {"time": format_duration(min(2 * 3600, rules.max_time or 2 * 3600))},
            "run": run,
        }
        if gpu:
            spec["resources"] |= {"gpus": gpu, "processes": 1}
        prepared = prepare(load_spec(spec, (), self._workspace_file), self._progress, live_prices=True)
        policy.enforce(prepared.plan)
        return prepared

    def launch(self, prepared: Prepared) -> Run:
        with tempfile.TemporaryFile() as archive:
            pack_code(prepared.files, archive)
            request = LaunchRequest(prepared, archive, json.dumps({SECRET: self.secret}), (), None, queue=False)
            return provision(request, self._progress)

    def remove_all(self) -> None:
        """Tries every run, and only then raises."""
        left = []
        for launch in (one for one in launches.all_launches() if one.name == self._name):
            try:
                destroyed = destroy(self._finder, launch.id, True, lambda question: None)
                if destroyed and destroyed.failure:
                    raise destroyed.failure
                if destroyed:
                    destroyed.run.store.bucket.delete_folder(destroyed.run.store.keys.root)
                launches.forget(launch.id)
            except CloudError as error:
                left.append(f"{error} Run 'trainctl destroy {launch.id}'.")
        if left:
            raise Failed(f"VMs may still be billing. {' '.join(left)}")


def poll_until(run: Run, seconds: float, what: str, look: Callable[[], T | None]) -> T:
    """Returns the first thing that `look` finds. `what` says what has not happened otherwise."""
    give_up = time.monotonic() + seconds
    while not (result := look()):
        if time.monotonic() > give_up:
            raise Failed(f"{what} within {format_duration(round(seconds))}.")
        time.sleep(run.job.timings.compute_poll)
    return result


def findings(run: Run, attempt: int, what: str) -> list[dict[str, str]]:
    """Waits for what each rank of this attempt, or of a later one, has printed."""

    def look() -> list[dict[str, str]] | None:
        outcome = run.settled_status().outcome
        by_attempt: dict[int, list[dict[str, str]]] = {}
        for line in lines_of(run).new():
            if line.attempt >= attempt and (text := line.text.partition("selftest: ")[2]).startswith("sum="):
                by_attempt.setdefault(line.attempt, []).append(dict(word.split("=") for word in text.split()))
        complete = next((ranks for ranks in by_attempt.values() if len(ranks) == run.job.nodes), None)
        if outcome and not complete:
            last = [failure.last_lines[-1] for failure in outcome.failures if failure.last_lines]
            raise Failed(" ".join([f"{what}: the run ended as {outcome.reason}.", outcome.message, *last[:1]]))
        return complete

    return poll_until(run, 2 * run.job.timings.boot_patience, what, look)
