"""A run that keeps its nodes, or that has those of an earlier run."""

import contextlib
import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from trainctl.errors import CloudError
from trainctl.records.keeping import keeps_nodes
from trainctl.records.log import History, Outcome
from trainctl.records.reasons import Reason
from trainctl.records.status import Status
from trainctl.runs.run import Run
from trainctl.store.occupant import Occupant, kept_log
from trainctl.store.run import RunStore


@dataclass(eq=False)
class KeepingRun(Run):
    """It has a lane only for as long as the nodes are its own, so nothing that it does can touch a later run."""

    @functools.cached_property
    def _kept(self) -> RunStore:
        return kept_log(self.store.bucket, self.job.id)

    @functools.cached_property
    def _kept_before(self) -> RunStore | None:
        return kept_log(self.store.bucket, self.job.on.previous) if self.job.on else None

    def _owns_nodes(self) -> bool:
        """If the records cannot be read they count as its own, so that `destroy` stops the billing."""
        with contextlib.suppress(CloudError):
            if before := self._kept_before:
                handover = before.history.handover or before.replay().handover
                if not handover or handover.run != self.job.id:  # its launcher died, or another run was quicker
                    return False
            if self.job.keep_nodes:
                self._kept.replay()
        return not self._kept.history.handover

    @property
    def lanes(self) -> Sequence[Run]:
        return [Run(self.cloud, self.store, self.job.as_group)] if self._owns_nodes() else []

    @property
    def open_log(self) -> RunStore:
        return self._kept if self.store.history.outcome else self.store

    def release_nodes(self) -> None:
        def release(history: History) -> Outcome | None:
            return None if history.handover else Outcome(time.time(), Reason.DESTROYED, "They were destroyed.")

        if self.job.keep_nodes:
            self._kept.decide(release)

    def occupant(self) -> Run:
        job = Occupant(self.store.bucket, self.job).present().job
        return self if job.id == self.job.id else replace(self, store=RunStore.of(self.store.bucket, job), job=job)

    def _own_status(self) -> Status:
        status = super()._own_status()
        if not (status.history.outcome and keeps_nodes(self.job, status.history)):
            return status
        status = replace(status, kept=self._kept.replay())
        return replace(status, nodes_up=self.job.nodes) if status.is_kept else status
