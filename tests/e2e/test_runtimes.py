"""Unmodified images of any kind move between nodes with their state."""

from tests.e2e.harness.templates import (
    NODE_IMAGE,
    PYTHON_IMAGE,
    STATIC_IMAGE,
    pod,
    program,
    restricted,
    with_config_map,
)


def assert_counts_on_after_a_move(actor):
    actor.count_to(3)
    actor.move()
    assert actor.increment() == 4


def test_python_as_root_moves_with_its_memory_and_files(tenant):
    alice = tenant.pool().actor()
    alice.request("POST", "/note", "written before the move")
    assert_counts_on_after_a_move(alice)
    assert alice.request("GET", "/note") == "written before the move"


def test_node_js_moves_under_pod_security_restricted(tenant):
    tenant.enforce_restricted()
    pool = tenant.pool(restricted(pod(NODE_IMAGE, "node", "-e", program("counter.js"))))
    assert_counts_on_after_a_move(pool.actor())


def test_a_shell_script_from_a_config_map_moves_with_its_children(tenant):
    tenant.config_map("scripts", {name: program(name) for name in ("counter.sh", "relay.py")})
    pool = tenant.pool(with_config_map(pod(PYTHON_IMAGE, "sh", "/scripts/counter.sh"), "scripts", "/scripts"))
    assert_counts_on_after_a_move(pool.actor())


def test_a_static_program_in_an_image_with_no_shell_moves(tenant):
    assert_counts_on_after_a_move(tenant.pool(pod(STATIC_IMAGE, "/counter")).actor())
