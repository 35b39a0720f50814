"""Times the steps of a launch."""

import time


class Stopwatch:
    def __init__(self) -> None:
        self.laps: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, step: str, **parts: float) -> None:
        """Count the time since the last lap for `step`, less the `parts` of it that were timed already."""
        began, self._last = self._last, time.perf_counter()
        self.laps |= {step: self._last - began - sum(parts.values()), **parts}
