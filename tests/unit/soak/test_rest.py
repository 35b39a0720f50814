from dataclasses import replace

import pytest

from tests.soak.census import Process
from tests.soak.rest import Picture, leftovers, unrest
from tests.soak.violation import Kind
from tests.unit.soak.objects import thing

PROCESS = Process("alice", "node1", 10, 500)
COPIES = [{"node": node, "state": "Verified", "path": "/copy"} for node in ("node1", "node2")]


def actor(true=("Ready",), **metadata):
    status = {"node": "node1", "worker": "worker", "snapshot": "alice-2"}
    return thing("alice", {"pool": "pool", "state": "Running"}, true, metadata, **status)


def snapshot(name="alice-2", true=("Protected",), copies=COPIES):
    return thing(name, {"actor": "alice"}, true, copies=copies)


def pool(true=("Ready",), **status):
    spec = {"replicas": 1, "actorsPerWorker": 2, "durability": {"copies": 2}}
    return thing("pool", spec, true, **{"freeSlots": 1} | status)


WORKER = thing("worker", metadata={"labels": {"unpin.dev/pool": "pool"}})
AT_REST = Picture(
    actors=[actor()],
    snapshots=[snapshot()],
    pools=[pool()],
    pods=[WORKER],
    guards=[thing("guard")],
    processes={PROCESS},
    paths={("node1", "/copy"), ("node2", "/copy")},
    namespace=thing("namespace"),
)


def test_rest_passes():
    assert unrest(AT_REST, {"alice": True}) == []


@pytest.mark.parametrize(
    ("subject", "change"),
    [
        ("alice", {"actors": [actor(true=())]}),
        ("alice", {"actors": [actor(generation=2)]}),
        ("alice", {"processes": set()}),
        ("alice", {"processes": {PROCESS._replace(node="node2")}}),
        ("bob", {"processes": {PROCESS, PROCESS._replace(actor="bob")}}),
        ("alice", {"snapshots": []}),
        ("alice", {"snapshots": [snapshot(), snapshot("alice-1")]}),
        ("alice", {"snapshots": [snapshot(true=())]}),
        ("alice", {"snapshots": [snapshot(copies=COPIES[:1])]}),
        ("alice", {"paths": {("node1", "/copy")}}),
        ("pool", {"pools": [pool(true=())]}),
        ("pool", {"pools": [pool(drains=[{"node": "node1"}])]}),
        ("pool", {"pools": [pool(freeSlots=0)]}),
        ("pool", {"pods": [WORKER, WORKER]}),
        ("guard", {"guards": [thing("guard", metadata={"deletionTimestamp": "now"})]}),
        ("cluster", {"ailments": ["node1 has no ready agent"]}),
    ],
)
def test_unrest_fails(subject, change):
    found = unrest(replace(AT_REST, **change), {"alice": True})
    assert [each[:2] for each in found] == [(Kind.NO_CONVERGENCE, subject)]


def test_a_ready_actor_must_answer():
    assert [each[:2] for each in unrest(AT_REST, {"alice": False})] == [(Kind.NO_CONVERGENCE, "alice")]


@pytest.mark.parametrize(
    "part", ["actors", "snapshots", "pools", "pods", "guards", "processes", "paths", "namespace"]
)
def test_anything_left_over_fails(part):
    assert leftovers(Picture()) == []
    assert {each.kind for each in leftovers(Picture(**{part: getattr(AT_REST, part)}))} == {Kind.LEFTOVER}
