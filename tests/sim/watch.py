"""One replica's watch of one kind: in order, but it may lag, stall, repeat itself, or break and start again."""

from collections import deque


class Watch:
    def __init__(self, replica, kind):
        self._replica, self._world, self._kind = replica, replica.world, kind
        self._due_at = 0.0
        self._broken = False
        self._past = deque(maxlen=10)
        self._pending = deque()

    def tell(self, obj, deleted):
        if self._broken:
            return
        world = self._world
        if world.faults.strikes("stale event"):
            self.stall(world.random.uniform(0.1, 5))
        self._send(obj, deleted)
        self._past.append((obj, deleted))
        if world.faults.strikes("repeated event"):
            self._send(*world.random.choice(self._past))

    def stall(self, seconds):
        self._due_at = max(self._due_at, self._world.now + seconds)
        self._world.model.blur(seconds)

    def miss_events(self, seconds):
        """It starts again with what exists, and so says nothing of deletions."""
        self.close()
        self._world.model.blur(seconds + 5)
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
            self._send(obj, False)

    def _send(self, obj, deleted):
        world = self._world
        self._due_at = max(self._due_at + 1e-5, world.now + world.random.uniform(0.001, 0.02))

        def deliver():
            self._pending.popleft()
            self._replica.reconciler.mirror.observe(self._kind, obj, deleted)

        self._pending.append(world.clock.after(self._due_at - world.now, deliver))
