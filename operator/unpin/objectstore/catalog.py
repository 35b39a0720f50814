"""Finds the snapshots in an object store, when no record of them is left."""

from contextlib import suppress
from io import BytesIO
from typing import BinaryIO

from unpin.api.object_store import StoreAccess
from unpin.objectstore.bucket import Bucket
from unpin.objectstore.errors import NotStored
from unpin.objectstore.layout import ROOT, Location, location_of_manifest
from unpin.objectstore.tasks import each

_LINE_BYTES = 64 << 10


def first_lines(manifest: BinaryIO) -> bytes:
    """Read a manifest's signature and header."""
    return manifest.readline(_LINE_BYTES) + manifest.readline(_LINE_BYTES)


async def read_catalog(access: StoreAccess, namespace: str) -> dict[Location, bytes]:
    """Return the first lines of each finished upload's manifest. Nothing is checked, and no pack is read."""
    bucket, catalog = await Bucket.open(access, namespace), {}

    async def read(location: Location) -> None:
        with suppress(NotStored):  # it is being purged
            catalog[location] = first_lines(
                BytesIO(await bucket.get(location.manifest, 2 * _LINE_BYTES, start_only=True))
            )

    async for page in bucket.keys(f"{ROOT}/{namespace}"):
        await each(filter(None, map(location_of_manifest, page)), read)
    return catalog
