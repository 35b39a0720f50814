"""Virtual time, and coroutines that are stepped by it. Nothing here reads a real clock."""

import types
from contextvars import Context
from heapq import heappop, heappush
from itertools import count

START = 1_800_000_000.0


@types.coroutine
def suspend(arm):
    """Stop until the function that `arm` is given is called. Only its first call counts."""
    return (yield arm)


class Timer:
    __slots__ = ("action",)

    def __init__(self, action):
        self.action = action

    def cancel(self):
        self.action = None


class Clock:
    def __init__(self):
        self.now = START
        self._timers = []
        self._order = count()

    def after(self, delay, action):
        timer = Timer(action)
        heappush(self._timers, (self.now + max(delay, 0), next(self._order), timer))
        return timer

    def step(self, limit):
        """Do the next thing that is due by `limit`. With none, move there and return False."""
        while self._timers and self._timers[0][0] <= limit:
            at, _, timer = heappop(self._timers)
            if timer.action:
                self.now = at
                timer.action()
                return True
        self.now = limit
        return False

    def sleep(self, delay):
        return suspend(lambda resume: self.after(delay, resume))


class Signal:
    def __init__(self, clock):
        self._clock = clock
        self._waiters = []

    def fire(self):
        waiters, self._waiters = self._waiters, []
        for resume, timeout in waiters:
            if timeout:
                timeout.cancel()
            if resume.awaited():
                self._clock.after(0, resume)

    def wait(self, timeout=None):
        def arm(resume):
            self._waiters.append((resume, None if timeout is None else self._clock.after(timeout, resume)))

        return suspend(arm)

    async def until(self, condition, timeout=None):
        deadline = None if timeout is None else self._clock.now + timeout
        while not condition():
            if deadline is not None and self._clock.now >= deadline:
                return False
            await self.wait(None if deadline is None else deadline - self._clock.now + 1e-6)
        return True


class _Resume:
    __slots__ = ("task",)

    def __init__(self, task):
        self.task = task

    def awaited(self):
        return self.task.awaits is self

    def __call__(self, value=None):
        if self.task.awaits is self:
            self.task.run(value)


class Task:
    def __init__(self, coroutine, group):
        self._coroutine, self._group, self._context = coroutine, group, Context()
        self.awaits = None
        self.done = False

    def run(self, value=None):
        self.awaits = None
        try:
            arm = self._context.run(self._coroutine.send, value)
        except StopIteration:
            self.done = True
        if self.done:
            self.cancel()
        else:
            self.awaits = _Resume(self)
            arm(self.awaits)

    def cancel(self):
        """As in asyncio, its `finally` blocks run."""
        self.done, self.awaits = True, None
        self._group.pop(self, None)
        if not self._coroutine.cr_running:
            self._context.run(self._coroutine.close)


class Tasks:
    """The coroutines of one process, which end with it."""

    def __init__(self):
        self._tasks = {}

    def spawn(self, coroutine):
        """It runs at once, up to its first wait."""
        task = Task(coroutine, self._tasks)
        self._tasks[task] = None
        task.run()
        return task

    def cancel(self):
        for task in list(self._tasks):
            task.cancel()
