"""Asks a live run's nodes for the Python stack of every rank."""

import secrets
import time

from trainctl.errors import UsageError
from trainctl.records import codec
from trainctl.records.log import StackRequest
from trainctl.records.nodes import StackDump
from trainctl.runs.control import live_status
from trainctl.runs.run import Run


def stacks(run: Run, node: int | None) -> dict[int, tuple[str, ...] | None]:
    """Returns each node's lines, or None for one that has not answered in time."""
    run.require_node(node)
    live_status(run)
    if not run.job.gives_stacks:
        raise UsageError(f"An earlier trainctl launched {run.job.id}, and its nodes cannot answer. Use 'trainctl ssh'.")
    token, keys = secrets.token_hex(8), dict[int, str]()
    for first in range(0, run.job.vms, run.job.nodes):
        wanted = [number for number in range(first, first + run.job.nodes) if node in (None, number)]
        part = run.node(first)[0] if wanted else None
        if part and _ask(part, None if node is None else node - first, token):
            keys |= {number: part.store.keys.stacks(token, number - first) for number in wanted}
    if not keys:
        raise UsageError(f"The command of {run.job.id} is not running. Try again when 'trainctl status' shows it.")
    answers, timings = dict[int, tuple[str, ...]](), run.job.timings
    give_up = time.monotonic() + 2 * timings.lost_after
    while answers.keys() != keys.keys() and time.monotonic() < give_up:
        time.sleep(timings.poll)
        for number in keys.keys() - answers.keys():
            if data := run.store.bucket.get(keys[number]):
                answers[number] = codec.decode(StackDump, data, keys[number]).lines
    return {number: answers.get(number) for number in keys}


def _ask(run: Run, rank: int | None, token: str) -> bool:
    attempt = run.store.replay().open_attempt
    if attempt is None or attempt.end:
        return False
    request = StackRequest(time.time(), attempt.number, rank, token)
    run.store.decide(lambda history: None if request in history.stack_requests else request)
    return True
