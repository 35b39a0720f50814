"""An actor's place in a worker: its cgroups and its network."""

import os
from collections.abc import Callable

from unpin.api.ports import shared_port
from unpin.sandbox.engine import Launch, LaunchFailed, WorkerRefused
from unpin.sandbox.linux import cgroups, syscalls
from unpin.sandbox.linux.cgroups import Memory
from unpin.sandbox.linux.process import Process
from unpin.sandbox.run.records import MemoryRecord
from unpin.sandbox.worker import closed_connections, gate, network
from unpin.sandbox.worker.container import Worker, actors_among


def prepare_pod(worker: Worker, launch: Launch) -> None:
    """Give the worker's pod the rules that a launch needs. Call it under the worker's lock."""
    shared = launch.slots > 1
    with worker.namespaces.visiting("net"):
        if launch.gate:
            gate.install(launch.gate, shared=shared)
        if shared:
            network.prepare_pod(launch.port, launch.other_ports, launch.slots)


class Slot:
    """One slot of a worker. Make it under the worker's lock, and use it under the slot's."""

    def __init__(self, worker: Worker, launch: Launch) -> None:
        self._worker, self._launch = worker, launch
        self.shared = launch.slots > 1
        self.port = launch.port and (shared_port(launch.slot, 0) if self.shared else launch.port)
        if not (whole := Memory.among(worker.cgroups)):
            raise LaunchFailed("the worker has no memory cgroup")
        self._memory, self._limit = whole, whole.limit()
        if self.shared:
            self._memory = whole.slot(launch.slot)
            # The template's limit may have been raised since this worker was made.
            share = self._limit and self._limit // launch.slots
            self._limit = min(filter(None, (launch.memory_limit, share)), default=None)
        prepare_pod(worker, launch)
        self.cgroups = [
            self._memory.directory if each == whole.directory else each for each in worker.cgroups
        ]

    def actors(self) -> dict[str, Process]:
        """Return the init of each run in this slot, by run id."""
        pids = self._worker.idle.children()
        if self.shared:
            pids &= self._memory.pids()
        return actors_among(pids)

    def limit_memory(self) -> MemoryRecord:
        """Set the memory limit of a shared worker's slot, and return the slot's counts of kills so far."""
        if self.shared:
            self._memory.set_limit(self._limit)
        record = MemoryRecord(str(self._memory.events), cgroups.oom_kills(self._memory.events), self._limit)
        if pod := self._memory.pod_events:
            return record._replace(pod_events=str(pod), earlier_pod_kills=cgroups.oom_kills(pod))
        return record

    def make_network(self) -> None:
        """Make a new network for a shared worker's slot, or else clear the pod's of the last actor's connections."""
        with self._worker.namespaces.visiting("net"):
            if self.shared:
                self._network = network.create(self._launch.slot)
            else:
                self._network = self._worker.namespaces.fds["net"]
                closed_connections.clear()

    def spawn(self, function: Callable[[], object]) -> int:
        """Run a function in a child that is in the slot's cgroups and network.

        The child is in the worker's PID namespace, so the kernel ends its descendants with the worker.
        """

        def enter() -> None:
            os.setns(self._network, os.CLONE_NEWNET)
            os.setns(self._worker.namespaces.fds["cgroup"], syscalls.CLONE_NEWCGROUP)
            function()

        stopped = WorkerRefused("something in the worker stopped a process that the agent started there")
        with (
            self._worker.namespaces.visiting("pid"),
            syscalls.deadline(self._worker.paths.step_timeout, stopped),
        ):
            return cgroups.spawn(self.cgroups, enter)  # before a restore makes pages: a charge never moves
