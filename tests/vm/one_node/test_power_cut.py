"""A node loses its power."""

from tests.e2e.harness.templates import counter


def test_a_power_cut_just_after_an_acknowledged_pause_loses_nothing(tenant, cluster, node):
    alice = tenant.pool(counter(BALLAST_MIB=16), workers=1, nodes=[node], copies=1).actor()
    # Until its next boot. The guest would write everything out within 30 s, and an emulated pause takes as long.
    cluster.shell(node, "echo 0 >/proc/sys/vm/dirty_writeback_centisecs")
    alice.count_to(3)
    alice.request("POST", "/note", "written, and never synced")
    cluster.shell(node, "echo unsynced >/var/lib/never-synced")

    snapshot = alice.pause()
    cluster.stop_node(node)

    assert snapshot.copies().keys() == {node}
    cluster.start_node(node)
    assert "unsynced" not in cluster.shell(node, "cat /var/lib/never-synced; rm -f /var/lib/never-synced")
    alice.resume()
    assert (alice.increment(), alice.request("GET", "/canary")) == (4, "intact")
    assert alice.request("GET", "/note") == "written, and never synced"
