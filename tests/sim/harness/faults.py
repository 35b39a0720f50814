"""What can befall one call of the operator, or one step of an agent. Larger faults are in chaos.py."""

from collections import Counter
from enum import Enum


class Fate(Enum):
    FINE = "fine"
    CRASH_BEFORE = "crash before"
    CRASH_AFTER = "crash after"
    LOST = "request lost"
    ANSWER_LOST = "answer lost"
    LATE = "lands after its timeout"
    SLOW = "slow answer"
    THROTTLED = "429"
    CONFLICT = "409"


STEP_FAULTS = ("launch fails", "checkpoint fails", "draft fails", "stale event", "repeated event")


class Faults:
    def __init__(self, world):
        self._world = world
        self.rates = {}  # by Fate, or by one of STEP_FAULTS
        self.script = None  # given a call, returns its Fate or None
        self.injected = Counter()

    def strikes(self, fault):
        rate = self.rates.get(fault)
        struck = bool(rate) and self._world.random.random() < rate
        if struck:
            self.injected[getattr(fault, "value", fault)] += 1
        return struck

    def fate(self, call):
        if self.script and (fate := self.script(call)):
            return fate
        if self.rates:
            return next((fate for fate in Fate if self.strikes(fate)), Fate.FINE)
        return Fate.FINE
