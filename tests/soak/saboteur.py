"""Deals out faults. Each undoes itself, at the latest when calm is declared, and counts only if it hit something."""

import itertools
import random
import time
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple

UNDO_WITHIN = 120  # seconds; another fault may be in the way, such as a stopped API server


class Lane(NamedTuple):
    """Faults that follow one another, dealt from a shuffled deck. The lanes run side by side."""

    name: str
    saboteur: type  # whose methods they are
    gap: tuple[float, float]
    deck: tuple[str, ...]


class Saboteur:
    def __init__(self, world, lane, pace):
        self.hits = Counter()
        self._world, self._api, self._cluster = world, world.api, world.cluster
        self._lane, self._pace = lane, pace
        self._dealer = random.Random(f"{world.seed}/{lane.name}")
        self._deck = []

    def rage(self):
        while not self._world.calm.wait(self._dealer.uniform(*self._lane.gap) / self._pace):
            self._deck = self._deck or self._dealer.sample(self._lane.deck, len(self._lane.deck))
            self._fault = self._deck.pop()
            # Its own generator, so that what it finds in the cluster does not change the faults after it.
            self._random = random.Random(self._dealer.random())
            with self._world.journal.surviving(self._fault):
                getattr(self, self._fault)()

    def _hit(self, target):
        self.hits[self._fault] += 1
        self._world.journal.say("fault", f"{self._fault} {target}")

    def _hold(self, shortest, longest):
        self._world.calm.wait(self._random.uniform(shortest, longest))

    def _wait_until(self, reached, seconds):
        """For so long at most, since other faults may prevent it."""
        deadline = time.monotonic() + seconds
        while not (reached() or time.monotonic() > deadline or self._world.calm.wait(0.5)):
            pass

    @contextmanager
    def _undone_by(self, undo, *arguments):
        try:
            yield
        finally:
            deadline = time.monotonic() + UNDO_WITHIN
            for tries in itertools.count(1):
                with self._world.journal.surviving(f"undoing {self._fault}"):
                    undo(*arguments)
                    self._world.journal.write("undone", fault=self._fault)
                    break
                if time.monotonic() > deadline or (self._world.calm.wait(1) and tries >= 3):
                    break  # the calm heals it

    def _any(self, things):
        assert things, "there is nothing to hit"
        return self._random.choice(things)

    def _node(self, accept=bool):
        return self._any(
            [node for node in self._cluster.nodes if node not in self._world.off and accept(node)]
        )

    @contextmanager
    def _claimed(self, node):
        """Keeps a full disk and a missing Node apart.

        An agent that starts with no Node must stop its actors at once, saved or not.
        """
        assert self._world.claims[node].acquire(blocking=False), f"another fault has {node}"
        try:
            yield
        finally:
            self._world.claims[node].release()

    def _worker(self):
        """One with an actor in it."""
        used = {actor.status.get("worker") for actor in self._world.tenant.list("pausedactors")}
        return self._any([pod for pod in self._world.pods() if pod.name in used])
