import time

PATIENCE = 180
"""Only a failing test waits this long."""


def until(condition):
    """Returns the first true value of `condition()`."""
    began = asked = time.monotonic()
    while not (value := condition()):
        now = time.monotonic()
        assert now < began + PATIENCE, "what the test waited for did not happen"
        # Asking often starts a process, which slows the answer. So a costly question and a long wait get longer pauses.
        longest = min(1 + (now - began) / 5, 3)
        time.sleep(min(max(15 * (now - asked), 0.05), longest))
        asked = time.monotonic()
    return value
