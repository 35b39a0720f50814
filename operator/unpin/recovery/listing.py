"""Lists the copies on a node's disk or in an object store.

This part runs in an agent's pod. It only reads, needs no key, and shows no snapshot's content.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from unpin.api.object_store import StoreAccess
from unpin.objectstore.catalog import first_lines, read_catalog
from unpin.store.layout import parse_name


class FoundCopy(msgspec.Struct, frozen=True):
    """A copy of a snapshot, whose signature has not been checked yet."""

    namespace: str
    id: str
    first_lines: bytes  # of the manifest
    damaged: bool = False
    filed_under: str = ""  # the digest in an object's key


class Listing(msgspec.Struct):
    """The output of `unpin list-manifests`."""

    version: Literal[1]
    copies: list[FoundCopy] = msgspec.field(
        name="sightings"
    )  # its name in the JSON, which other releases read


def on_disk(root: Path) -> Listing:
    return Listing(1, list(_copies(root / "store" / "copies")))


async def in_store(access: StoreAccess, namespace: str) -> Listing:
    found = (await read_catalog(access, namespace)).items()
    return Listing(1, [FoundCopy(at.namespace, at.id, lines, filed_under=at.digest) for at, lines in found])


def _copies(directory: Path) -> Iterator[FoundCopy]:
    for name in sorted(os.listdir(directory)):
        copy = directory / name
        # A cached copy was deleted, and must not come back.
        if (address := parse_name(name)) and not (copy / "cached").exists():
            try:
                with (copy / "manifest").open("rb") as manifest:
                    yield FoundCopy(*address, first_lines(manifest), (copy / "damaged").exists())
            except OSError:
                yield FoundCopy(*address, b"", damaged=True)
