"""The parts of the selftest, in order. Each returns what it has seen, or raises."""

import dataclasses
import hashlib
import time
from collections.abc import Callable

from trainctl.cleanup.workspace import destroy_workspace
from trainctl.launch.account import prepare_account
from trainctl.launch.doctor import examine
from trainctl.launch.prepare import Prepared
from trainctl.records.reasons import Reason
from trainctl.runs import control
from trainctl.runs.finder import RunFinder
from trainctl.runs.run import Run
from trainctl.runs.ssh import ssh
from trainctl.selftest.report import Failed, Report, Skipped
from trainctl.selftest.runs import TestRuns, findings, poll_until
from trainctl.system.text import plural

SSH_EXIT_CODE = 42
OUTAGE = 3600


class Selftest:
    def __init__(self, runs: TestRuns, finder: RunFinder, gpu: str | None, origin: str | None) -> None:
        self._runs, self._finder, self._progress, self._origin = runs, finder, finder.progress, origin
        self._two_nodes = runs.plan("torchrun job.py gloo", 2, spot=True)
        self._one_node = runs.plan("true", 1, spot=False)
        self._with_gpus = runs.plan("torchrun job.py nccl", 2, spot=True, gpu=gpu) if gpu else None
        self.cloud = self._two_nodes.cloud
        self._images = self.cloud.require(self.cloud.images, "A selftest")
        self._made_workspace = self._has_begun = False

    @property
    def planned(self) -> list[Prepared]:
        return [self._two_nodes, self._one_node, self._one_node, *filter(None, [self._with_gpus])]

    def run(self, report: Report) -> None:
        try:
            report.prove("account", self._account)
            report.prove("workspace", self._workspace, needs="account")
            report.prove("bake", self._bake, needs="workspace")
            report.prove("two nodes", self._train, needs="bake")
            report.prove("secret", self._secret, needs="two nodes")
            report.prove("ssh", self._ssh, needs="two nodes")
            report.prove("preemption", self._preemption, needs="two nodes")
            report.prove("failover", self._failover, needs="two nodes")
            report.prove("self-deletion", self._self_deletion, needs="bake")
            report.prove("watchdog", self._watchdog, needs="bake")
            if self._with_gpus:
                report.prove("NCCL", self._nccl, needs="bake")
        finally:
            report.prove("clean-up", self._clean_up)

    def _account(self) -> str:
        checks = examine(self.cloud, self._two_nodes.plan)
        if failed := [f"{check.name}: {check.detail}" for check in checks if check.status == "failed"]:
            raise Failed(" ".join(failed))
        return f"doctor has made {plural(len(checks), 'check')}"

    def _workspace(self) -> str:
        self._made_workspace, self._has_begun = not self.cloud.workspace.status()["exists"], True
        prepare_account(self._two_nodes.plan, self.cloud, self._progress, queue=False)
        return "it was made" if self._made_workspace else "it exists"

    def _bake(self) -> str:
        plan = self._two_nodes.plan
        assert plan.recipe
        self._images.bake(plan.recipe, plan.spec, self._progress, lambda: False)
        return f"an image was made from {plan.recipe.base}"

    def _launch(self, prepared: Prepared) -> Run:
        """Only one run has VMs at a time, so that the smallest quota is enough."""
        self._runs.remove_all()
        return self._runs.launch(prepared)

    def _train(self) -> str:
        self._run = self._launch(self._two_nodes)
        self._found = findings(self._run, 1, "The nodes did not train")
        _require_sum(self._found)
        return f"2 x {self._run.job.machine} on spot made an all-reduce"

    def _secret(self) -> str:
        if any(rank["secret"] != hashlib.sha256(self._runs.secret.encode()).hexdigest() for rank in self._found):
            raise Failed("The job got another value than the launcher had stored.")
        return "both nodes read it from the secret store"

    def _ssh(self) -> str:
        if (code := ssh(self._run, 1, [f"exit {SSH_EXIT_CODE}"], (), self._origin, self._progress)) != SSH_EXIT_CODE:
            raise Failed(f"The command did not reach node 1: ssh exited with code {code}.")
        return "a command ran on node 1"

    def _after(self, interrupt: Callable[[], object], what: str) -> None:
        attempts, began = len(self._run.status().history.attempts), self._found[0]["notices"]
        interrupt()
        self._found = findings(self._run, attempts + 1, what)
        if any(int(rank["notices"]) <= int(began) for rank in self._found):
            raise Failed("The run went on, but without what it should have saved at the notice.")

    def _preemption(self) -> str:
        began = time.monotonic()
        self._after(lambda: control.preempt(self._run, 0, notice=True), "The run did not go on after a preemption")
        return f"node 0 saved at the notice, and the run went on from that {time.monotonic() - began:.0f} s later"

    def _failover(self) -> str:
        run = self._run
        if not run.job.failover:
            raise Skipped("The workspace's watchdog may not move runs.")
        if len(run.job.zones) == 1:
            raise Skipped("The run has only one zone.")
        before = run.status().placement
        self._after(lambda: control.preempt_all(run, True, OUTAGE), "The watchdog did not move the run")
        after = run.job.placement(run.status().history.attempts[-1].start.placement)
        if before is None or after.zone == before.zone:
            raise Failed(f"The run went on in {after.zone}, which was closed.")
        return f"the watchdog moved the run from {before.zone} to {after.zone}"

    def _self_deletion(self) -> str:
        """The run gets the watchdog that only deletes, and that one is told to wait for longer than we do."""
        if not self.cloud.self_delete:
            raise Skipped("The workspace has 'self_delete: false'.")
        timings = dataclasses.replace(self.cloud.timings, recheck=4 * self.cloud.timings.boot_patience)
        plan = dataclasses.replace(self._one_node.plan, moves=False)
        cloud = dataclasses.replace(self.cloud, timings=timings)
        self._await_deletion(dataclasses.replace(self._one_node, plan=plan, cloud=cloud), "The node")
        return "a node deleted its group when its job had ended"

    def _watchdog(self) -> str:
        cloud = dataclasses.replace(self.cloud, self_delete=False)
        self._await_deletion(dataclasses.replace(self._one_node, cloud=cloud), "The watchdog")
        return "it deleted the group of a node that did not try to"

    def _await_deletion(self, prepared: Prepared, who: str) -> None:
        run = self._launch(prepared)
        patience = run.job.timings.boot_patience
        outcome = poll_until(run, 2 * patience, "The job did not end", lambda: run.settled_status().outcome)
        if outcome.reason is not Reason.COMPLETED:
            raise Failed(f"The run ended as {outcome.reason}. {outcome.message}")
        try:
            poll_until(run, patience, f"{who} did not delete the VMs", lambda: not run.has_group())
        except Failed as failure:
            check = run.cloud.watchdogs.check(run.job.id) if run.cloud.watchdogs and not run.job.self_delete else None
            raise Failed(f"{failure} {check.detail if check and check.status != 'ok' else ''}") from None

    def _nccl(self) -> str:
        assert self._with_gpus
        run = self._launch(self._with_gpus)
        _require_sum(findings(run, 1, "NCCL made no all-reduce"))
        return f"2 x {run.job.machine} made an all-reduce"

    def _clean_up(self) -> str:
        if not self._has_begun:
            return "nothing was made"
        self._runs.remove_all()
        ours = {recipe.digest for prepared in self.planned for recipe in prepared.plan.recipes}
        for record in (record for record in self._images.records() if record.recipe in ours):
            self._images.remove(record, self._progress)
        if not self._made_workspace or self.cloud.external_workspace:
            return "its runs and images are removed"
        destroy_workspace(self.cloud, self._finder, False, lambda question: None)
        return "its runs, its images and the workspace are removed"


def _require_sum(ranks: list[dict[str, str]]) -> None:
    if wrong := [rank["sum"] for rank in ranks if int(float(rank["sum"])) < len(ranks)]:
        raise Failed(f"The nodes did not form one cluster: the sum over {len(ranks)} nodes was {wrong[0]}.")
