"""One replica's watch of one kind: in order, but it may lag, stall, repeat itself, or break and start again."""

from collections import deque

from unpin.controller.handlers import actors, nodes, pools, snapshots, workers
from unpin.controller.mirror import SELECTORS
from unpin.core.cluster.objects import Kind

HANDLERS = {
    Kind.POOL: pools.on_pool_event,
    Kind.ACTOR: actors.on_actor_event,
    Kind.SNAPSHOT: snapshots.on_snapshot_event,
    Kind.NODE: nodes.on_node_event,
    Kind.POD: workers.on_pod_event,
}


class Watch:
    def __init__(self, replica, kind):
        self._replica, self._world, self._kind = replica, replica.world, kind
        self._selector = SELECTORS.get(kind, "")
        self._due_at = 0.0
        self._broken = False
        self._past = deque(maxlen=10)
        self._pending = deque()

    def tell(self, old, new):
        """An object that stops matching the selector is reported as deleted, as it last matched."""
        old, new = (obj if obj and obj.matches(self._selector) else None for obj in (old, new))
        if self._broken or not (obj := new or old):
            return
        world, type_ = self._world, "DELETED" if new is None else "MODIFIED" if old else "ADDED"
        if world.faults.strikes("stale event"):
            self.stall(world.random.uniform(0.1, 5))
        self._send(obj, type_)
        self._past.append((obj, type_))
        if world.faults.strikes("repeated event"):
            self._send(*world.random.choice(self._past))

    def stall(self, seconds):
        self._due_at = max(self._due_at, self._world.now + seconds)
        self._world.model.blur(seconds)

    def miss_events(self, seconds):
        """It starts again with what exists, and so says nothing of deletions."""
        self.close()
        self._world.model.blur(seconds + 5)
        self._world.model.tenants.blind(seconds)
        self._replica.tasks.spawn(self._start_again(seconds))

    def close(self):
        self._broken = True
        while self._pending:
            self._pending.pop().cancel()

    async def _start_again(self, seconds):
        await self._world.clock.sleep(seconds)
        self.open()
        self._replica.list_soon(self._kind)

    def open(self):
        self._broken = False
        for obj in self._world.api.all(self._kind):
            if obj.matches(self._selector):
                self._send(obj, None)  # Kopf gives the objects of a listing no type

    def _send(self, obj, type_):
        world = self._world
        self._due_at = max(self._due_at + 1e-5, world.now + world.random.uniform(0.001, 0.02))

        def deliver():
            self._pending.popleft()
            self._replica.deliver(HANDLERS[self._kind], type_, obj)

        self._pending.append(world.clock.after(self._due_at - world.now, deliver))
