"""Judges the actors' processes, as the nodes' /proc shows them. No I/O."""

from collections import defaultdict
from typing import NamedTuple

from tests.soak.violation import Kind, Violation

_EXITING = 0x4  # PF_EXITING


class Process(NamedTuple):
    actor: str
    node: str
    pid: int
    started: int


def parse(node, text):
    """The live processes among lines of /proc/PID/stat. One that is stopped can go on, so it counts."""
    for line in text.splitlines():
        pid, name, state, *fields = line.split()
        if state not in "ZX" and not int(fields[5]) & _EXITING:
            yield Process(name.strip("()").partition(":")[2], node, int(pid), int(fields[18]))


def by_actor(processes):
    found = defaultdict(list)
    for process in sorted(processes):
        found[process.actor].append(process)
    return found


def twins(first_look, second_look):
    """A look takes time, in which an actor can move. Processes that are in two looks lived at one moment."""
    for actor, processes in by_actor(first_look & second_look).items():
        if len(processes) > 1:
            places = " and ".join(f"pid {each.pid} on {each.node}" for each in processes)
            yield Violation(Kind.TWO_INSTANCES, actor, places)
