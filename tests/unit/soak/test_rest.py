from dataclasses import replace

import pytest

from tests.soak.census import Process
from tests.soak.rest import Picture, leftovers, strays, unrest, without_unknown
from tests.soak.violation import Kind
from tests.unit.soak.objects import thing

PROCESS = Process("alice", "node1", 10, 500)
STORE = "/var/lib/unpin/store"
COPY, OLD = f"{STORE}/copies/shop.id-2", f"{STORE}/copies/shop.id-1"
COPIES = [{"node": node, "state": "Verified", "path": f"{COPY}/files"} for node in ("node1", "node2")]
STORED = {"objectStore": {"state": "Stored"}}


def on(node, copy, *inside):
    return {(node, copy), *((node, f"{copy}/{each}") for each in ("files", *inside))}


def actor(true=("Ready",), **metadata):
    status = {"node": "node1", "worker": "worker", "snapshot": "alice-2"}
    return thing("alice", {"pool": "pool", "state": "Running"}, true, metadata, **status)


def snapshot(name="alice-2", true=("Protected",), copies=COPIES, **status):
    return thing(name, {"actor": "alice"}, true, id="id-2", copies=copies, **status)


def pool(true=("Ready",), **status):
    spec = {"replicas": 1, "actorsPerWorker": 2, "durability": {"copies": 2}}
    return thing("pool", spec, true, **{"freeSlots": 1} | status)


def worker(**metadata):
    labels = {"unpin.dev/pool": "pool", "unpin.dev/role": "worker"}
    return thing("worker", metadata={"labels": labels, "ownerReferences": [{"uid": pool().uid}]} | metadata)


WORKER = worker()
AT_REST = Picture(
    actors=[actor()],
    snapshots=[snapshot()],
    pools=[pool()],
    pods=[WORKER],
    guards=[thing("guard")],
    processes={PROCESS},
    paths=on("node1", COPY) | on("node2", COPY),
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
        ("alice", {"paths": on("node1", COPY)}),
        ("alice", {"snapshots": [snapshot(**STORED)], "objects": {("id-2", "pack-000000")}}),
        ("guest", {"guests": [thing("guest", metadata={"deletionTimestamp": "now"})]}),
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


@pytest.mark.parametrize("left", [{"objects": {("id-2", "manifest")}}, {"guests": [thing("guest")]}])
def test_objects_and_namespaces_that_are_left_over_fail(left):
    assert [each.kind for each in leftovers(Picture(**left))] == [Kind.LEFTOVER]


def stray_subjects(owner="alice", paths=frozenset(), **change):
    picture = replace(AT_REST, paths=AT_REST.paths | paths, **change)
    return [each.subject for each in strays(picture, lambda _: owner)]


def test_listed_copies_a_live_actors_cache_and_a_part_that_may_be_wanted_are_no_strays():
    paths = on("node1", OLD, "cached") | {("node3", f"{STORE}/partial/shop.id-2")}
    stored = {"snapshots": [snapshot(**STORED)], "objects": {("id-2", "manifest")}}
    assert stray_subjects(paths=paths, **stored) == []


@pytest.mark.parametrize(
    ("subject", "change"),
    [
        ("worker", {"pods": [worker(labels={"unpin.dev/pool": "pool"})]}),
        ("worker", {"pods": [worker(ownerReferences=[])]}),
        ("worker", {"condemned": {WORKER.uid}}),
        (f"node1:{OLD}", {"paths": on("node1", OLD)}),
        (f"node3:{COPY}", {"paths": on("node3", COPY)}),
        (f"node1:{OLD}", {"paths": on("node1", OLD, "cached"), "owner": "bob"}),
        (f"node1:{STORE}/partial/shop.id-1", {"paths": {("node1", f"{STORE}/partial/shop.id-1")}}),
        (f"node1:{STORE}/staging/shop.id-3", {"paths": {("node1", f"{STORE}/staging/shop.id-3")}}),
        ("store:id-1", {"objects": {("id-1", "manifest")}}),
    ],
)
def test_what_nothing_stands_for_fails(subject, change):
    assert stray_subjects(**change) == [subject]


def test_only_finished_copies_that_vanished_unseen_and_have_no_snapshot_are_set_aside():
    part = {("node2", f"{STORE}/partial/shop.id-1")}
    picture = replace(AT_REST, paths=AT_REST.paths | on("node1", OLD) | part, objects={("id-1", "manifest")})

    assert without_unknown(picture, lambda _: False) == (picture, [])
    rest, kept = without_unknown(picture, lambda _: True)
    assert (rest.paths, rest.objects, kept) == (AT_REST.paths | part, set(), [f"node1:{OLD}", "store:id-1"])
