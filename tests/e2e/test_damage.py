"""A damaged snapshot is never restored. CRIU itself would restore it without complaint."""

# Flip one bit of the counter's canary, in place: "C" becomes "B".
FLIP = """
set -e
canary='CANARY!!CANARY!!CANARY!!CANARY!!'
file=$(find "$1" -name 'pages-*.img' -exec grep -lF "$canary" {} + | head -n 1)
offset=$(LC_ALL=C grep -aboF "$canary" "$file" | sed -n '100s/:.*//p')
printf B | dd of="$file" bs=1 seek="${offset:?}" conv=notrunc
"""


def test_another_copy_is_used_when_one_has_a_flipped_byte(tenant, cluster):
    pool = tenant.pool(copies=2)
    alice = pool.actor()
    pool.actor("bob")  # so that the only free worker is beside the damaged copy
    alice.count_to(3)
    node = alice.node
    cluster.shell(node, FLIP, alice.pause().wait_for_copies(2)[node])

    alice.resume()

    assert alice.node == node
    assert alice.request("GET", "/canary") == "intact"
    assert alice.increment() == 4


def test_the_status_names_the_damage_when_no_copy_is_whole(tenant, cluster):
    alice = tenant.pool(workers=1).actor()
    snapshot = alice.pause()
    [(node, path)] = snapshot.copies().items()
    cluster.shell(node, FLIP, path)

    with alice.record() as history:
        alice.patch(state="Running")
        alice.wait_for("Ready", False, "SnapshotLost")
        damaged = snapshot.wait_for("Ready", False, "SnapshotDamaged")

    assert "pages-" in damaged.message("Ready")
    assert not any(state.holds("Ready") for state in history)
