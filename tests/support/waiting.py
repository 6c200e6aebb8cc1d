"""Waiting for conditions instead of sleeping."""

import time

PATIENCE_S = 30  # For something that must happen. Only a failing test waits this long.
QUIET_S = 0.1  # How long to watch for something that must not happen.


def wait_until(condition, what, pause=time.sleep):
    """Returns the first true result of condition()."""
    deadline, delay = time.monotonic() + PATIENCE_S, 0.002
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        pause(delay)
        delay = min(2 * delay, 0.1)
    return result


def eventually(observe, expected, pause=time.sleep):
    """Waits until observe() == expected. A failure shows the last value."""
    deadline = time.monotonic() + PATIENCE_S
    seen = []

    def settled():
        seen[:] = [observe()]
        return seen[0] == expected or time.monotonic() >= deadline

    wait_until(settled, expected, pause)
    assert seen[0] == expected
