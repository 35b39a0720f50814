"""The user of an actor in state Auto, who only calls the gateway, and now and then lets it fall idle."""

import time
from http import HTTPStatus

from tests.e2e.harness.kube import SYSTEM
from tests.soak.driver import RUNS_FOR, Driver
from tests.soak.nodes import Node
from tests.soak.violation import Kind, Violation

HELD_FOR = 10  # seconds, after which a call is abandoned
SILENT_FOR = (0, 8)


class GatewayDriver(Driver):
    """It calls from the nodes, since the API server's proxy does not pass on a Host."""

    def __init__(self, world, statuses, pool, on_worker_loss, number):
        super().__init__(world, statuses, pool, on_worker_loss, number)
        self._spec["state"] = "Auto"
        self._silent_until = 0.0
        # Shells of its own: a call that is held must not keep the checker from looking.
        self._nodes = [Node(name, world.namespace) for name in world.nodes]
        address = world.api.get("services", "unpin-gateway", SYSTEM)["spec"]["clusterIP"]
        self._url = f"http://[{address}]" if ":" in address else f"http://{address}"

    def drive(self, over):
        try:
            super().drive(over)
        finally:
            for node in self._nodes:
                node.close()

    def _change(self, stormy, current):
        if stormy:
            self._doomed = self._random.random() < self.DELETED
            self._plan_change(RUNS_FOR)
            silence = self._random.uniform(*SILENT_FOR)
            self._silent_until, self._next_change = time.monotonic() + silence, self._next_change + silence

    def _is_callable(self):
        if self._world.calm.is_set():
            return not (self._owes_a_pause() and self._actor.holds("Ready"))
        return time.monotonic() >= self._silent_until

    def _send(self, path):
        world = self._world
        node = self._random.choice([node for node in self._nodes if node.name not in world.off])
        options = f"--silent --globoff --noproxy '*' --connect-timeout 2 --max-time {HELD_FOR} --request POST"
        host = f"--header 'Host: {self.name}.{world.namespace}'"
        printed = node.ask(
            f"curl {options} {host} --write-out ' %{{http_code}}' {self._url}{path} || echo ' 0'"
        )
        text, _, code = printed.rstrip().rpartition(" ")
        if int(code) == HTTPStatus.MISDIRECTED_REQUEST:
            world.journal.report([Violation(Kind.MISROUTED, self.name, "its request reached another actor")])
        elif int(code) == HTTPStatus.OK:
            world.journal.write("passed", name=self.name, node=node.name)
        return int(code), text
