"""A large actor runs on while it is copied to its next node, and later snapshots share the files of earlier ones."""

import time

import pytest

from tests.e2e.harness.cluster import WORKERS_AND_GUARDS
from tests.e2e.harness.resources import Snapshot
from tests.e2e.harness.templates import writer

BALLAST_MIB = 96
CRAWL = "40mbit"  # a round takes 20 s, so it ends when the test lifts the limit
MEASURED_WITHIN = 4  # seconds, in which the agent finds out that it is large. No status shows that
NEW_BYTES = 'find "$1"/data -type f -links 1 -printf "%s\\n"'
DAMAGE = 'printf damage | dd of="$(ls -S "$1"/data/pages-* | head -n 1)" bs=1M seek=48 conv=notrunc'


def pre_copy(actor):
    return actor.status.get("run", {}).get("preCopy", {})


def is_whole(alice, count):
    ready = alice.wait_for("Ready")
    answers = alice.request("GET", "/ballast"), alice.increment()
    return not ready.holds("RolledBack") and answers == ("intact", count)


def ask_to_drain(alice, value="true"):
    annotations = {"annotations": {"unpin.dev/drain": value}}
    alice.tenant.api.patch("pods", alice.worker, {"metadata": annotations}, alice.tenant.name)


def in_mid_round(alice):
    """Wait until a round is on its way, and return its target."""
    return pre_copy(alice.wait_until("a round", lambda actor: pre_copy(actor).get("node")))["node"]


@pytest.fixture
def source(cluster):
    return cluster.quiet_node()


@pytest.fixture
def large(tenant, cluster, source):
    def start(pages_a_second=100, link=CRAWL, **pod):
        pool = tenant.pool(writer(BALLAST_MIB, pages_a_second) | pod, workers=3)
        alice = pool.actor_on(source)
        alice.count_to(3)
        time.sleep(MEASURED_WITHIN)
        cluster.limit_link(source, link)
        return alice

    return start


def test_it_serves_during_the_rounds_of_a_drain_and_arrives_whole(large, cluster, source):
    alice = large()
    drain = cluster.drain(source, WORKERS_AND_GUARDS)
    target = in_mid_round(alice)
    assert (alice.increment(), alice.node, alice.get().holds("Ready")) == (4, source, True)
    assert target in alice.get().message("Ready")
    cluster.unlimit_link(source)
    drain.wait()
    assert is_whole(alice, 5)
    assert alice.node == target


def test_a_cancelled_drain_leaves_it_running_where_it_was(large):
    alice = large()
    before = alice.status["run"]["number"]
    ask_to_drain(alice)
    in_mid_round(alice)
    ask_to_drain(alice, None)
    assert (
        alice.wait_until("the end of the rounds", lambda actor: not pre_copy(actor)).status["runs"] == before
    )
    assert is_whole(alice, 4)


@pytest.mark.slow
def test_it_runs_on_when_its_target_dies_and_then_goes_to_another(large, cluster, source):
    alice = large()
    ask_to_drain(alice)
    cluster.stop_node(dead := in_mid_round(alice))
    alice.wait_until("another target", lambda actor: pre_copy(actor).get("node") not in (None, dead))
    assert (alice.increment(), alice.node) == (4, source)
    cluster.unlimit_link(source)
    alice.wait_until("its move", lambda actor: actor.status.get("node", source) != source)
    assert is_whole(alice, 5)


@pytest.mark.slow
def test_one_that_writes_faster_than_the_link_is_paused_within_its_grace(large, tenant, cluster, source):
    alice = large(pages_a_second=10_000, link="100mbit", terminationGracePeriodSeconds=30)
    tenant.evict(alice.worker)
    in_mid_round(alice)
    alice.wait_until("its move", lambda actor: actor.status.get("run", {}).get("number", 1) > 1)
    assert is_whole(alice, 4)


def test_a_checkpoint_its_second_copy_and_its_fork_cost_what_changed_and_outlive_each_other(tenant, cluster):
    pool = tenant.pool(writer(BALLAST_MIB), copies=2)
    alice = pool.actor()
    alice.count_to(3)
    first = tenant.snapshot("first", actor=alice.name)
    first.wait_for("Protected")
    alice.request("POST", "/write", "250")
    second = tenant.snapshot("second", actor=alice.name, placeOn=list(first.copies()))
    second.wait_for("Protected")
    bob = pool.actor("bob", fromSnapshot=second.name)
    for snapshot in (second, bob.pause()):
        snapshot.wait_for("Protected")
        holders = [(node, path) for node, path in snapshot.copies().items() if node in first.copies()]
        sizes = [sum(map(int, cluster.shell(node, NEW_BYTES, path).split())) for node, path in holders]
        assert max(sizes) < 8 << 20

    for resource in (alice, first, second):
        resource.delete()
        resource.wait_until_gone()
    bob.resume()
    assert is_whole(bob, 4)


def test_a_pause_does_not_inherit_the_damage_of_its_base(tenant, cluster):
    alice = tenant.pool(writer(BALLAST_MIB)).actor()
    alice.count_to(3)
    alice.pause()
    alice.resume()
    alice.wait_until("its last page", lambda actor: not actor.status["run"].get("loading"))
    cluster.shell(alice.node, DAMAGE, Snapshot(tenant, alice.status["snapshot"]).copies()[alice.node])
    alice.move()
    assert is_whole(alice, 4)
