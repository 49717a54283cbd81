import time

PATIENCE = 180
"""Only a failing test waits this long."""


def until(condition):
    """The first true value of `condition()`."""
    give_up = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < give_up, "what the test waited for did not happen"
        time.sleep(0.05)
    return value
