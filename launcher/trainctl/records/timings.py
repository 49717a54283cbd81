"""Every interval of the lifecycle, in seconds. A workspace's `timings` may change any of them."""

from dataclasses import dataclass

STEADY_FACTOR = 5
"""In a steady attempt, logs and metrics are sent this many times less often. A request costs the same at any size."""
RENEWALS_PER_LEASE = 20


@dataclass(frozen=True)
class Timings:
    """The defaults suit a cloud's bucket, which takes one write a second to each object."""

    poll: float = 1
    """A node reads the decision log this often, or half as often while it is simply training."""
    heartbeat: float = 5
    lost_after: float = 30
    """A heartbeat unchanged for this long belongs to a lost node."""
    grace: float = 25
    """SIGKILL follows SIGTERM by this long, after a limit or `destroy`. A notice gives at least this much."""
    failure_grace: float = 5
    """This is the grace after the command has failed on another node."""
    ship_logs: float = 3
    """Logs are sent this often, and metrics half as often."""
    steady: float = 300
    """Once an attempt has run for this long, its nodes send and look less often: see `STEADY_FACTOR`."""
    sync_outputs: float = 30
    sample: float = 10
    """The GPUs, CPU, memory and disk are read this often."""
    idle_warning: float = 600
    stall_warning: float = 300
    """A job that has made no progress for at least this long may get a warning."""
    notify_patience: float = 60
    """The nodes outlive the run by at most this long, to send its last notification."""
    publish: float = 30
    """The checkpoints that are published while the job runs are at least this far apart."""
    settle: float = 5
    """The checkpoint folders make a restore point once they have been unchanged for this long, on all nodes."""
    probation: float = 600
    """A provisional restore point is proven once a job has run on from it for this long."""
    unsaved_warning: float = 900
    """A spot run gets a warning when it has trained for this long with no restore point."""
    maintenance: float = 3300
    """GCP announces host maintenance an hour ahead. The job trains on for this much of it."""
    upload_patience: float = 900
    """The last upload is retried for this long while the bucket fails."""
    input_patience: float = 300
    """The download of an input is retried for this long while it gets no further."""
    stop_patience: float = 120
    """`destroy` waits this long for uploads, beyond the grace."""
    boot_patience: float = 900
    """A node retries the cloud's refusals for this long, since a new grant takes minutes to work."""
    lease: float = 1200
    recheck: float = 120
    """The watchdog reads an expired lease again after this long, and only then deletes."""
    overdue: float = 900
    """The watchdog deletes a group this long after its deadline, whatever the lease says."""
    tick: float = 60
    """The watchdog of a run with placements looks at it this often. In a cloud that is always once a minute."""
    placement_wait: float = 180
    """A placement that is short of VMs is given up after this long."""
    placement_rest: float = 300
    """Once every placement has been tried, an incomplete cluster is followed by this long with no VMs."""
    startup: float = 900
    """`failover.finish_by` allows at least this long from asking for VMs to training."""
    last_save: float = 600
    """A job is stopped this long before its flex-start time or its reservation ends. It has half of that to save."""
    bake: float = 7200
    """A recipe may run for this long. The cloud deletes the VM that runs it after half as long again."""

    @property
    def compute_poll(self) -> float:
        """A launcher that waits for VMs asks about them this often. Azure allows 12 reads of one a minute."""
        return 2 * self.heartbeat

    @property
    def renewal(self) -> float:
        """The lease and the route are written again this often."""
        return self.lease / RENEWALS_PER_LEASE

    def poll_after(self, seconds: float) -> float:
        """Nodes meet in their first two seconds, and a typo ends a run in them, so polls are more frequent then."""
        return self.poll / 4 if seconds < 2 else self.poll


LOCAL_TIMINGS = Timings(
    poll=0.1,
    heartbeat=0.5,
    lost_after=15,
    failure_grace=2,
    ship_logs=0.2,
    sync_outputs=2,
    sample=2,
    publish=0.5,
    settle=1,
    probation=60,
    unsaved_warning=20,
    stall_warning=30,
    upload_patience=20,
    input_patience=20,
    boot_patience=10,
    lease=120,
    recheck=20,
    overdue=300,
    tick=0.3,
    placement_wait=3,
    placement_rest=1,
    startup=3,
)
