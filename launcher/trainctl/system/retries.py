"""Getting through an outage: retrying for a bounded time, or going on without the step that failed."""

import contextlib
import logging
import random
from collections.abc import Callable, Iterator

from tenacity import RetryCallState, Retrying, retry_if_exception_type, retry_if_not_exception_type, stop_after_delay

from trainctl.errors import CloudError, Permanent

logger = logging.getLogger(__name__)

LONGEST_PAUSE = 300
"""A server that asks for a longer pause gets one of this many seconds."""


def backoff(first: float, most: float) -> Callable[[RetryCallState], float]:
    """The pauses double, and are random so that nodes do not retry together. None is shorter than `Retry-After`."""

    def pause(state: RetryCallState) -> float:
        asked: float = getattr(state.outcome and state.outcome.exception(), "retry_after", 0)
        doubled = min(most, first * 2.0 ** min(state.attempt_number - 1, 30))
        return min(asked, LONGEST_PAUSE) + doubled * random.uniform(0.5, 1.5)

    return pause


def retry_for(seconds: float) -> Retrying:
    """`retry_for(60)(function, *arguments)` retries after each CloudError, and raises the last after 60 seconds."""
    may_pass = retry_if_exception_type(CloudError) & retry_if_not_exception_type(Permanent)
    return Retrying(retry=may_pass, stop=stop_after_delay(seconds), wait=backoff(0.25, 10), reraise=True)


@contextlib.contextmanager
def log_and_suppress(*errors: type[Exception]) -> Iterator[None]:
    """Works like `contextlib.suppress`, and logs the error as a warning."""
    try:
        yield
    except errors as error:
        logger.warning("%s", error)
