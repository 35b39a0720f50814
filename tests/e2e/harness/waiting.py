"""Waiting for something to become true, or to stay true."""

import os
import time

PATIENCE_SECONDS = int(os.environ.get("UNPIN_E2E_PATIENCE", "90"))
POLL_SECONDS = 0.1


def eventually(what, look, accept=bool, seconds=PATIENCE_SECONDS):
    """Return the first result of `look()` that `accept` likes. A failure shows the last one."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while not accept(seen := look()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s for {what}; last saw:\n{seen!r}")
        time.sleep(POLL_SECONDS)
    return seen


def consistently(what, look, accept=bool, seconds=2):
    """Prove that something does not happen."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        seen = look()
        assert accept(seen), f"expected {what} to last {seconds} s; saw:\n{seen!r}"
        time.sleep(POLL_SECONDS)
