"""Follows a group's nodes from the run that made them to the run that has them now."""

from trainctl.errors import RecordError
from trainctl.records import keys
from trainctl.records.job import Job
from trainctl.records.keeping import keeps_nodes
from trainctl.store.bucket import Bucket
from trainctl.store.run import RunStore


def kept_log(bucket: Bucket, run_id: str) -> RunStore:
    """Returns the log of a run's kept nodes. They wait for work as a sweep's lane does, and it is stored as one."""
    return RunStore(bucket, keys.lane_id(run_id, 0))


class Occupant:
    def __init__(self, bucket: Bucket, job: Job) -> None:
        self.job, self.run, self.kept = job, RunStore.of(bucket, job), kept_log(bucket, job.id)

    def present(self) -> "Occupant":
        """Returns this one, with its logs replayed, unless it has handed the nodes on."""
        occupant, bucket = self, self.run.bucket
        while keeps_nodes(occupant.job, occupant.run.replay()) and (handover := occupant.kept.replay().handover):
            if (job := (store := RunStore(bucket, handover.run)).job()) is None:
                raise RecordError(f"{bucket.url}/{store.keys.job} is missing. Restore it.")
            occupant = Occupant(bucket, job)
        return occupant
