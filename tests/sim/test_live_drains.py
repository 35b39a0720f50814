"""A large actor that is copied to its next node while it runs."""

import pytest

from tests.sim.harness.api_server import ACTOR
from tests.sim.harness.drains import SPOT_TAINT, Drain
from tests.sim.harness.faults import Fate
from tests.sim.harness.stage import ONE_COPY, SLOW_TO_COPY, Stage

LINK_SECONDS = 20  # for all of the actor


class Scene(Stage):
    """Alice is large, and runs on node1. Each further worker is on a node of its own."""

    def __init__(self, workers=2, size=SLOW_TO_COPY, **pool):
        self.rounds, self.readiness = [], []
        super().__init__(size)
        self.open("alice", replicas=1, **pool).scale(workers)
        self.until(lambda: self.pool().status["readyReplicas"] == workers)
        self.source = self.machine_of("alice")
        self.api.watchers.append(self._follow)

    def _follow(self, old, new):
        if new and (new.kind, new.name) == (ACTOR, "alice"):
            if old.holds("Ready") != new.holds("Ready"):
                self.readiness.append(self.now)
            if pre_copy := self.pre_copy():
                self.rounds.append(pre_copy["round"])

    def pre_copy(self, name="alice"):
        return self.actor(name).status.get("run", {}).get("preCopy", {})

    def in_mid_round(self):
        self.user.drain_worker(self.worker_of("alice"))
        self.until(lambda: 0 < self.pre_copy().get("bytesLeft", 0) <= SLOW_TO_COPY * 0.7)
        return self.machines[self.pre_copy()["node"]]

    def until_moved(self, within=120):
        self.until(lambda: self.actor("alice").holds("Ready") and self.lives("alice") == 2, within)

    def seconds_until_pausing(self):
        began = self.now
        self.until(lambda: self.actor("alice").phase == "Pausing", within=700)
        return self.now - began

    def drafts(self):
        return {m.name for m in self.machines.values() for c in m.disk.copies.values() if c.content.is_draft}


def test_a_drain_sends_the_memory_once_and_the_actor_hardly_stands_still():
    scene = Scene()
    began, drain = scene.now, Drain(scene.source)
    scene.until(lambda: drain.done)
    assert scene.now - began < 1.3 * LINK_SECONDS + 3
    scene.until_moved()
    stopped, resumed = scene.readiness
    assert resumed - stopped < 0.2 * LINK_SECONDS
    scene.converge()
    assert (max(scene.rounds), len(scene.holders("alice"))) == (2, 2)
    assert scene.sent[scene.source.name] < 1.1 * SLOW_TO_COPY


def test_the_status_shows_the_round_the_target_and_the_bytes_left():
    scene = Scene()
    target = scene.in_mid_round()
    scene.run(1)
    alice, [worker] = scene.actor("alice"), scene.workers(target.name)
    assert (alice.phase, alice.holds("Ready"), "address" in alice.status) == ("Running", True, True)
    assert alice.message().endswith(f"worker {worker.name} on node {target.name}: round 1, 667.6 MiB left.")
    assert [drain["bytesLeft"] for drain in scene.pool().status["drains"]] == [700_000_000]


def test_a_small_actor_and_one_with_nowhere_to_go_are_paused_at_once():
    for scene in (Scene(size=20_000_000), Scene(workers=1)):
        scene.user.drain_worker(scene.worker_of("alice"))
        assert scene.seconds_until_pausing() < 1
        assert scene.rounds == []


@pytest.mark.parametrize("guard_first", [False, True])
def test_with_no_spare_slot_it_runs_on_until_its_worker_is_replaced(guard_first):
    scene = Scene(workers=1)
    if guard_first:
        scene.api.remove(scene.api.pods("guard", scene.source.name)[0])
        scene.run(0.5)
    Drain(scene.source)
    scene.until_moved()
    assert max(scene.rounds) == 2


def test_it_waits_only_half_a_minute_for_a_worker():
    scene = Scene(workers=1)
    for machine in scene.machines.values():
        machine.start_seconds = 200
    Drain(scene.source)
    assert 29 < scene.seconds_until_pausing() < 32


@pytest.mark.parametrize(("share_of_the_link", "rounds"), [(0.05, 2), (0.6, 6), (2, 2)])
def test_the_rounds_end_however_fast_it_writes(share_of_the_link, rounds):
    scene = Scene()
    scene.write_rate = share_of_the_link * scene.source.bandwidth
    scene.in_mid_round()
    scene.until_moved(within=200)
    assert max(scene.rounds) == rounds


def test_half_of_the_grace_is_left_for_the_pause_even_in_mid_round():
    scene = Scene()
    scene.api.remove(scene.worker_of("alice"), grace=30)
    assert 13 < scene.seconds_until_pausing() < 16
    target = scene.pre_copy()["node"]
    scene.until_moved()
    scene.converge()
    assert (max(scene.rounds), scene.machine_of("alice").name) == (1, target)


def test_no_pre_copy_lasts_longer_than_ten_minutes():
    scene = Scene()
    scene.source.bandwidth /= 100
    scene.user.drain_worker(scene.worker_of("alice"))
    assert 599 < scene.seconds_until_pausing() < 602


@pytest.mark.parametrize(
    "hurry", [lambda scene: scene.source.taint(SPOT_TAINT), lambda scene: scene.want("alice", "Paused")]
)
def test_a_termination_notice_or_a_wanted_pause_ends_the_round(hurry):
    scene = Scene()
    scene.in_mid_round()
    hurry(scene)
    assert scene.seconds_until_pausing() < 1


def test_a_cancelled_drain_leaves_it_running_and_no_draft_behind():
    scene = Scene()
    scene.in_mid_round()
    scene.user.drain_worker(scene.worker_of("alice"), False)
    scene.run(2)
    sent = scene.sent.total()
    scene.run(LINK_SECONDS)
    assert (scene.pre_copy(), scene.drafts(), scene.readiness, scene.sent.total()) == ({}, set(), [], sent)
    scene.in_mid_round()
    assert [call.body.id.rpartition("-")[2] for call in scene.calls_of("TakeDraft")] == ["d1", "d2"]


@pytest.mark.parametrize("mishap", ["power_off", "cordon"])
def test_another_target_takes_over_while_the_actor_runs_on(mishap):
    scene = Scene(workers=3)
    first = scene.in_mid_round()
    getattr(first, mishap)()
    scene.until_moved()
    stopped, resumed = scene.readiness
    assert resumed - stopped < 0.2 * LINK_SECONDS
    assert scene.machine_of("alice") not in (first, scene.source)
    assert scene.drafts() == set()


def test_another_resume_takes_the_target_only_if_it_has_no_other_worker():
    scene = Scene(workers=3)
    target = scene.in_mid_round()
    scene.start("bob")
    assert scene.machine_of("bob") is not target
    scene.start("carol")
    assert scene.machine_of("carol") is target
    assert 25 < scene.seconds_until_pausing() < 31


def test_two_actors_do_not_count_on_the_same_last_slot():
    scene = Scene()
    scene.start("bob")
    scene.scale(3)
    scene.until(lambda: scene.pool().status["freeSlots"] == 1)
    for name in ("alice", "bob"):
        scene.user.drain_worker(scene.worker_of(name))
    scene.run(5)
    assert sum("worker" in scene.pre_copy(name) for name in ("alice", "bob")) == 1
    assert len(scene.calls_of("FetchDraft")) == 1


def test_after_three_failed_rounds_it_is_paused_in_the_ordinary_way():
    scene = Scene()
    scene.faults.rates["draft fails"] = 1
    scene.user.drain_worker(scene.worker_of("alice"))
    scene.until_moved()
    assert len(scene.calls_of("TakeDraft")) == 3


def test_a_failed_pause_is_tried_again_without_more_rounds_and_the_drafts_still_serve():
    scene = Scene(workers=3, durability=ONE_COPY)
    scene.source.fails_checkpoints = True
    target = scene.in_mid_round()
    scene.until(lambda: len(scene.calls_of("PauseRun")) == 3)
    scene.source.fails_checkpoints = False
    scene.until_moved()
    scene.converge()
    assert (len(scene.calls_of("TakeDraft")), scene.machine_of("alice")) == (2, target)
    assert scene.sent.total() < 1.2 * SLOW_TO_COPY


@pytest.mark.parametrize("whose", ["source", "target"])
def test_an_agent_that_restarts_in_mid_round_only_delays_the_move(whose):
    scene = Scene()
    target = scene.in_mid_round()
    machine = target if whose == "target" else scene.source
    machine.kubelet.kill(machine.agent.container)
    scene.until_moved()
    stopped, resumed = scene.readiness[-2:]
    assert resumed - stopped < 0.2 * LINK_SECONDS


@pytest.mark.parametrize("verb", ["TakeDraft", "FetchDraft"])
@pytest.mark.parametrize("fate", [Fate.CRASH_BEFORE, Fate.CRASH_AFTER])
def test_a_new_leader_goes_on_with_the_same_round(verb, fate):
    scene = Scene(durability=ONE_COPY)
    scene.at_next(lambda call: call.verb == verb, lambda: fate)
    scene.user.drain_worker(scene.worker_of("alice"))
    scene.until_moved()
    scene.converge()
    assert scene.sent.total() < 1.2 * SLOW_TO_COPY


def test_its_last_snapshot_leaves_for_the_target_and_the_draft_follows_it():
    scene = Scene(workers=3, durability=ONE_COPY)
    scene.pause("alice")
    scene.resume("alice")
    Drain(scene.machine_of("alice"))
    scene.until(lambda: scene.calls_of("FetchDraft"))
    assert scene.pre_copy()["node"] in scene.holders("alice")


def test_the_drafts_of_a_deleted_actor_go_with_it():
    scene = Scene()
    scene.in_mid_round()
    scene.until(lambda: len(scene.drafts()) == 2)
    scene.api.remove(scene.actor("alice"))
    scene.run(5)
    assert scene.drafts() == set()
