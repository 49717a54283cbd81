import time

PATIENCE = 180
"""Only a failing test waits this long."""


def until(condition):
    """Returns the first true value of `condition()`."""
    give_up = (asked := time.monotonic()) + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < give_up, "what the test waited for did not happen"
        # Asking often starts a process, which slows the answer.
        time.sleep(min(max(5 * (time.monotonic() - asked), 0.05), 1))
        asked = time.monotonic()
    return value
