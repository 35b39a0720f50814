"""Snapshots that share files, made as an incremental engine makes them."""

from tests.support.incremental_engine import write_memory
from tests.unit.store.trees import MIB, ORIGIN, noise
from unpin.store.sealing import Reused

MEMORY = noise(6 * MIB)


def take(
    store, id, memory=MEMORY, base=None, *, meanwhile=lambda: None, namespace="team", origin=ORIGIN, **options
):
    unconfirmed = write_memory(store.stage(namespace, id), memory, base and base.path)
    meanwhile()
    return store.commit(namespace, id, origin, reused=base and Reused(base, unconfirmed), **options)


def largest(copy):
    return max(copy.path.glob("data/*"), key=lambda path: path.stat().st_size)


def share(one, other):
    return largest(one).samefile(largest(other))
