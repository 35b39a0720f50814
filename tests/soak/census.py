"""Judges the actors' processes, as the nodes' /proc shows them. No I/O."""

from collections import defaultdict
from typing import NamedTuple

from tests.soak.violation import Kind, Violation

_EXITING = 0x4  # PF_EXITING
_KILLED = 1 << 8  # SIGKILL, among the pending signals


class Process(NamedTuple):
    actor: str
    node: str
    pid: int
    started: int


def command(tag):
    """Prints HOST-NAME/STAT for each tagged process. A fork's process has the name of its origin's.

    The process of a trial restore is left out while its CRIU, which is the parent of its init, still holds it.
    A CRIU that is ending has no command line any more, and the kernel kills what it holds only after that.
    """
    return f"""
        parent() {{ read -r _ _ _ above _ <"/proc/$1/stat"; }}
        tagged=$(grep -lsF '({tag}:' /proc/[0-9]*/stat)
        trials=$(grep -lszxF -e --trial /proc/[0-9]*/cmdline)
        for stat in $tagged; do
            host= above=${{stat#/proc/}}
            parent "${{above%/stat}}" && parent "$above"
            case $trials in *"/proc/$above/"*) continue; esac
            words=; read -r _ name _ <"/proc/$above/stat" && [ "$name" = "(criu)" ] &&
                {{ read -r words <"/proc/$above/cmdline"; [ -z "$words" ]; }} && continue
            read -r host <"${{stat%stat}}root/etc/hostname"; read -r line <"$stat" && echo "$host/$line"
        done"""


def parse(node, text):
    """The live processes in the output of `command`. One that is stopped can go on, so it counts."""
    for line in text.splitlines():
        host_name, _, stat = line.partition("/")
        pid, name, state, *fields = stat.split()
        if state not in "ZX" and not (int(fields[5]) & _EXITING or int(fields[27]) & _KILLED):
            yield Process(host_name or name.strip("()").partition(":")[2], node, int(pid), int(fields[18]))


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
