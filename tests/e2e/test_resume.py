"""A paused actor is not tied to the node that it was paused on."""


def test_an_actor_resumes_on_another_node_when_its_own_is_full(tenant):
    pool = tenant.pool()
    alice = pool.actor()
    alice.count_to(3)
    node = alice.node
    assert alice.pause().copies().keys() == {node}
    bob = pool.actor_on(node, "bob")

    alice.resume()

    assert alice.node != node
    assert alice.increment() == 4
    assert (bob.node, bob.increment()) == (node, 1)
