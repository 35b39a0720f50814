"""A deleted Snapshot's copies are collected, finalizer or not. Copies that are merely unknown are kept."""

import pytest

from tests.e2e.harness.kube import kubectl
from tests.e2e.harness.waiting import consistently, eventually


def checkpoint(editor, name, **spec):
    """A Snapshot of alice, and the nodes and paths of its two copies."""
    snapshot = editor.snapshot(name, actor="alice", copies=2, **spec)
    return snapshot, list(snapshot.wait_for_copies(2).items())


def left_of(cluster, copies):
    return [copy for copy in copies if cluster.exists(*copy)]


def remove_by_hand(cluster, copies):
    for node, path in copies:
        cluster.shell(node, 'rm -rf "$(dirname "$1")"', path)
    cluster.replace_pods([agent for node, _ in copies for agent in cluster.agents(node)])


def test_the_copies_of_a_snapshot_that_is_deleted_without_its_finalizer_are_collected(editor, cluster):
    editor.pool(workers=1).actor()
    (doomed, its_copies), (_, other_copies) = (checkpoint(editor, name) for name in ("doomed", "other"))

    doomed.delete_unprotected()

    eventually("its copies to go", lambda: left_of(cluster, its_copies), lambda left: not left)
    assert left_of(cluster, other_copies) == other_copies


@pytest.mark.slow
def test_a_node_that_was_away_or_gone_deletes_its_copies_when_it_returns(editor, cluster):
    away = cluster.quiet_node()
    editor.pool(workers=1, nodes=cluster.others(away)).actor()
    (bare, bare_copies), (plain, plain_copies) = (
        checkpoint(editor, name, placeOn=[away]) for name in ("bare", "plain")
    )
    copies = bare_copies + plain_copies
    assert [node for node, _ in copies].count(away) == 2
    cluster.stop_node(away)

    bare.delete_unprotected()
    cluster.abandon(away)
    plain.delete()
    plain.wait_until_gone()
    kubectl("delete", "namespace", editor.name, "--wait=false")
    eventually(
        "the namespace to go", lambda: cluster.api.get("namespaces", editor.name), lambda left: not left
    )
    kubectl("annotate", "node", away, "unpin.dev/abandon-")
    cluster.start_node(away)

    eventually("the copies to go", lambda: left_of(cluster, copies), lambda left: not left)


def test_copies_whose_snapshot_vanished_unseen_are_reported_and_kept(editor, cluster):
    editor.pool(workers=1).actor()
    snapshot, copies = checkpoint(editor, "golden")
    address = f"{editor.name}/{snapshot.status['id']}"
    cluster.undo.callback(remove_by_hand, cluster, copies)

    with cluster.without_operator():
        snapshot.delete_unprotected()

    def reporters():
        events = cluster.api.list("events", fields="reason=UnknownSnapshots")
        return {event["involvedObject"]["name"] for event in events if address in event["message"]}

    eventually("a warning on each node", reporters, lambda nodes: nodes == {node for node, _ in copies})
    consistently("the copies to stay", lambda: left_of(cluster, copies), lambda left: left == copies)
