"""Deleting an actor leaves nothing of it."""

from tests.e2e.harness.templates import counter
from tests.e2e.harness.waiting import eventually


def test_deleting_an_actor_frees_its_slot_its_snapshots_and_their_bytes(tenant, cluster):
    pool = tenant.pool(counter(tenant.name), workers=1, copies=2)
    alice = pool.actor()
    copies = []
    for _ in range(2):  # the first snapshot is superseded, and may linger as a base for deltas
        copies += alice.pause().wait_for_copies(2).items()
        alice.resume()
    assert all(cluster.exists(*copy) for copy in copies[-2:])
    node = alice.node
    assert cluster.count_processes(node, tenant.name) > 0
    pool.wait_for_free_slots(0)

    def left_on_disk():
        find = 'find /var/lib/unpin -xdev -name "pages-*.img" -path "*$1*" 2>/dev/null; true'
        images = [path for each in cluster.nodes for path in cluster.shell(each, find, tenant.name).split()]
        return images + [copy for copy in copies if cluster.exists(*copy)]

    alice.delete()

    alice.wait_until_gone()
    assert cluster.count_processes(node, tenant.name) == 0
    eventually("the Snapshots to go", lambda: tenant.list("snapshots"), lambda left: not left)
    eventually("the bytes to go", left_on_disk, lambda left: not left)
    pool.wait_for_free_slots(1)
    assert pool.actor("bob").increment() == 1
