"""What the clouds have in common when a launch looks up its reservation."""

import time
from collections.abc import Callable

from trainctl.errors import CloudError, CredentialsRefused, UsageError
from trainctl.plan.build import Plan
from trainctl.plan.machine import Machine
from trainctl.records.job import rfc3339
from trainctl.records.timings import Timings


def with_reservation(plan: Plan, timings: Timings, look_up: Callable[[], Machine]) -> tuple[Plan, list[str]]:
    """Someone may be allowed to use a reservation and not to read it, so that is only a warning."""
    if not plan.machine.reservation:
        return plan, []
    try:
        machine = look_up()
    except CredentialsRefused:
        raise
    except CloudError as error:
        advice = "Name its zone in 'zones', and let limits.time end before it does."
        return plan, [f"The reservation could not be looked up. {advice} {error}"]
    assert machine.reservation
    name, ends, vms, warnings = machine.reservation.name, machine.reservation.ends, machine.reservation.vms, []
    if ends and ends - timings.last_save < time.time():
        raise UsageError(f"The reservation {name} ends at {rfc3339(ends)}, which leaves no time to train.")
    if ends and ends - timings.last_save < time.time() + plan.limit[0]:
        warnings.append(
            f"The reservation ends at {rfc3339(ends)}, before limits.time. The job is stopped in time to save."
        )
    if vms is not None and vms < plan.vms:
        warnings.append(f"The reservation holds {vms} of the run's {plan.vms} VMs. The others are on demand.")
    return plan.with_machines(lambda assumed: machine), warnings
