"""A large actor answers before its memory is in, and nothing that happens meanwhile costs it a page."""

import pytest

from tests.e2e.harness.templates import counter

BALLAST_MIB = 96
CRAWL = "40mbit"  # a copy takes 20 s, so it ends when the test lifts the limit
LOADING = "Its memory is still being loaded."

DAMAGE = """
file=$(ls -S "$1"/data/pages-*.img | head -n 1)
printf damage | dd of="$file" bs=1M seek=48 conv=notrunc
"""


def is_whole(alice):
    """Whether it has its count and all its bytes, and has never gone back."""
    loaded = alice.wait_until("its last page", lambda actor: LOADING not in actor.message("Ready"))
    return not loaded.holds("RolledBack") and (alice.request("GET", "/ballast"), alice.increment()) == (
        "intact",
        5,
    )


@pytest.fixture
def source(cluster):
    return cluster.quiet_node()


@pytest.fixture
def alice(tenant, cluster, source):
    """It runs, and most of its memory is still on the source, behind a slow link."""
    pool = tenant.pool(counter(BALLAST_MIB=BALLAST_MIB), nodes=[source, cluster.others(source)[0]])
    alice = pool.actor_on(source)
    alice.count_to(3)
    alice.snapshot = alice.pause()
    cluster.limit_link(source, CRAWL)
    alice.resume_away_from(source)
    assert alice.increment() == 4
    assert LOADING in alice.get().message("Ready")
    assert list(alice.snapshot.copies()) == [source]
    return alice


def test_a_load_from_a_peer_outlasts_both_agents(alice, cluster, source):
    cluster.replace_pods([*cluster.agents(alice.node), *cluster.agents(source)])
    cluster.unlimit_link(source)
    cluster.wait_until_whole()
    assert is_whole(alice)


def test_a_pause_in_mid_load_on_a_cordoned_node_waits_for_the_last_page(alice, cluster, source):
    cluster.cordon(alice.node)
    alice.patch(state="Paused")
    alice.wait_until("the wait", lambda actor: "must be loaded first" in actor.message("Ready"))
    cluster.unlimit_link(source)
    alice.wait_for("Paused")
    alice.resume()
    assert is_whole(alice)


def test_a_damaged_page_is_replaced_from_another_copy_while_the_actor_runs(tenant, cluster):
    pool = tenant.pool(counter(BALLAST_MIB=BALLAST_MIB), workers=1, copies=2)
    alice = pool.actor()
    alice.count_to(4)
    node, snapshot = alice.node, alice.pause()
    cluster.shell(node, DAMAGE, snapshot.wait_for_copies(2)[node])

    with snapshot.record() as history:
        alice.resume()
        assert is_whole(alice)

    assert alice.status["runs"] == 2
    assert any(copy["state"] != "Verified" for state in history for copy in state.status["copies"])
