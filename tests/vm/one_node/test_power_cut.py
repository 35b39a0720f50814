"""A node loses its power."""

from tests.e2e.harness.templates import counter


def test_a_power_cut_just_after_an_acknowledged_pause_loses_nothing(tenant, cluster, node, module):
    alice = tenant.pool(counter(BALLAST_MIB=16), workers=1, nodes=[node], copies=1).actor()
    alice.count_to(3)
    alice.request("POST", "/note", "written, and never synced")
    control = "/var/lib/never-synced"
    cluster.shell(node, 'echo unsynced >"$1"', control)

    snapshot = alice.pause()
    if module == "selinux":  # its Linux 6.12 writes a quiet cgroup's files out within seconds
        cluster.shell(node, 'echo unsynced >"$1"', control := f"{control}.late")
    cluster.stop_node(node)

    assert snapshot.copies().keys() == {node}
    cluster.start_node(node)
    assert "unsynced" not in cluster.shell(node, 'cat "$1"; rm -f /var/lib/never-synced*', control)
    alice.resume()
    assert (alice.increment(), alice.request("GET", "/canary")) == (4, "intact")
    assert alice.request("GET", "/note") == "written, and never synced"
