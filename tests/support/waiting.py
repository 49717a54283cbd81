import time

PATIENCE = 40
"""Only a failing test waits this long."""


def until(condition):
    """The first true value of `condition()`."""
    give_up = (asked := time.monotonic()) + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < give_up, "what the test waited for did not happen"
        time.sleep(
            min(max(2 * (time.monotonic() - asked), 0.05), 1)
        )  # asking often starts a process, and slows the answer
        asked = time.monotonic()
    return value
