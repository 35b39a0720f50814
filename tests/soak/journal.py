"""The record of a run: one JSON object to a line, timed in UTC like the pods' logs."""

import json
import subprocess
import threading
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.client import HTTPException

from tests.soak.violation import Kind, Violation

# How a call fails on a cluster under faults. The cluster suite's helpers assert.
MISHAPS = (OSError, HTTPException, AssertionError, subprocess.SubprocessError, json.JSONDecodeError)


class Journal:
    def __init__(self, file):
        self.counts = Counter()
        self.violations = []
        self._file = file
        self._lock = threading.RLock()

    def write(self, event, **fields):
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        with self._lock:
            self.counts[event] += 1
            print(json.dumps({"time": now, "event": event, **fields}), file=self._file, flush=True)

    def say(self, event, text):
        self.write(event, text=text)
        with self._lock, suppress(OSError):  # Ctrl-C may have ended the reader of a pipe
            print(f"{datetime.now(UTC):%T} {event}: {text}", flush=True)

    def report(self, violations):
        """Each kind is recorded once for a subject."""
        for violation in violations:
            with self._lock:
                if not self.knows(violation):
                    self.violations.append(violation)
                    self.say("VIOLATION", str(violation))

    def knows(self, violation):
        return any(known[:2] == violation[:2] for known in self.violations)

    @contextmanager
    def surviving(self, what):
        """A call that fails is only noted. A bug here fails the run, as it may have blinded a check."""
        try:
            yield
        except MISHAPS as error:
            self.write("mishap", what=what, error=repr(error)[:1000])
        except Exception:
            self.report([Violation(Kind.HARNESS, what, traceback.format_exc())])
