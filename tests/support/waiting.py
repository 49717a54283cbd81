import time

PATIENCE = 40
"""Only a failing test waits this long."""


def until(condition, expected_seconds=0):
    """Returns the first true value of `condition()`. A wait for one of the run's own limits says how long that is."""
    give_up = (asked := time.monotonic()) + expected_seconds + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < give_up, "what the test waited for did not happen"
        # Asking often starts a process, which slows the answer.
        time.sleep(min(max(2 * (time.monotonic() - asked), 0.05), 1))
        asked = time.monotonic()
    return value
