"""Faults that wait for a large actor to be in mid-round of a live drain, or in mid-load of a lazy restore."""

import time
from contextlib import contextmanager

from tests.e2e.harness.cluster import control
from tests.soak.driver import RUNS_FOR, Driver
from tests.soak.faults import DRAIN, ClusterFaults, annotate

_SLOW_LINK = "20mbit"
_HAPPENS_WITHIN = 40
_LARGE_ONE_RUNS_FOR = (30, 70)


def _is_in_mid_round(actor):
    return actor.status.get("phase") == "Running" and "node" in actor.status["run"].get("preCopy", {})


def _is_in_mid_load(actor):
    return actor.status.get("run", {}).get("loading")


class LargeDriver(Driver):
    """Lets its actor run for long enough to be drained, and pauses it early when a fault asks for that."""

    def _plan_change(self, span):
        super()._plan_change(_LARGE_ONE_RUNS_FOR if span == RUNS_FOR else span)

    def _steer(self):
        if self._world.large_one_should_pause.is_set() and self._actor.holds("Ready"):
            self._world.large_one_should_pause.clear()
            self._next_change = 0
        super()._steer()


class MoveFaults(ClusterFaults):
    def _large_actor(self, accept):
        """Wait for the status of one that is accepted."""
        pools = {pool.name for pool in self._world.pools if pool.ballast_mib}
        deadline = time.monotonic() + _HAPPENS_WITHIN
        while time.monotonic() < deadline and not self._world.calm.wait(0.1):
            for actor in list(self._world.actors.values()):
                if actor["spec"]["pool"] in pools and accept(actor):
                    return actor.status
        raise AssertionError("no large actor got there")

    @contextmanager
    def _on_a_slow_link(self):
        status = self._large_actor(lambda actor: actor.holds("Ready") and actor["spec"]["state"] == "Running")
        with self._undone_by(control, "limit-link", status["node"], "off"):
            control("limit-link", status["node"], _SLOW_LINK)
            yield status["node"], status["worker"]

    def _kill_an_agent_or_the_leader(self, *nodes):
        agents = [self._any(self._cluster.agents(node)) for node in nodes]
        self._random.choice([self._kill, self._kill, self._stop])(self._any([*agents, self._leader()]))

    def strike_in_mid_round(self):
        namespace = self._world.namespace
        with (
            self._on_a_slow_link() as (source, worker),
            self._undone_by(annotate, self._api, "pods", worker, DRAIN, None, namespace),
        ):
            assert annotate(self._api, "pods", worker, DRAIN, "true", namespace), "it has gone"
            rounds = self._large_actor(_is_in_mid_round)["run"]["preCopy"]
            self._hold(0, 1)
            match self._random.randrange(4):
                case 0:
                    self._hit(f"a cancelled drain of {worker}")
                    return
                case 1:
                    self._world.harmed[rounds["worker"]] = float("inf")
                    assert self._api.delete("pods", rounds["worker"], namespace, grace=0), "it has gone"
                    self._hit(f"the target {rounds['worker']}")
                case _:
                    self._kill_an_agent_or_the_leader(source, rounds["node"])
            self._hold(2, 10)

    def strike_in_mid_load(self):
        """The actor is paused and resumed. Its node is cordoned, so it then loads from there."""
        with (
            self._on_a_slow_link() as (source, _),
            self._undone_by(self._api.patch, "nodes", source, {"spec": {"unschedulable": None}}),
        ):
            assert self._api.patch("nodes", source, {"spec": {"unschedulable": True}}), "it has no Node"
            self._world.large_one_should_pause.set()
            self._kill_an_agent_or_the_leader(source, self._large_actor(_is_in_mid_load)["node"])
            self._hold(1, 5)
