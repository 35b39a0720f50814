"""Finds the snapshots in an object store, when no record of them is left."""

from dataclasses import dataclass, field
from io import BytesIO

from unpin.api.object_store import StoreAccess
from unpin.objectstore.bucket import Bucket
from unpin.objectstore.errors import NotStored
from unpin.objectstore.layout import ROOT, Place, place_of_manifest
from unpin.objectstore.tasks import each
from unpin.store import DamagedError
from unpin.store.manifest import Header, Keyring

_HEADER_BYTES = 65 << 10


@dataclass
class Catalog:
    headers: dict[Place, Header] = field(default_factory=dict)
    unreadable: dict[Place, str] = field(default_factory=dict)


async def read_catalog(access: StoreAccess, namespace: str, keyring: Keyring) -> Catalog:
    """The signed headers of a namespace's finished uploads. Their packs are not read."""
    bucket, catalog = await Bucket.open(access), Catalog()

    async def read(place: Place) -> None:
        try:
            start = await bucket.get(place.manifest, _HEADER_BYTES, start_only=True)
            header, digest = keyring.read_header(BytesIO(start), place.namespace, place.id)
            if digest != place.digest:
                raise DamagedError("the manifest is stored under another digest")
            catalog.headers[place] = header
        except (NotStored, DamagedError) as error:
            catalog.unreadable[place] = str(error)

    async for page in bucket.keys(f"{ROOT}/{namespace}"):
        await each(filter(None, map(place_of_manifest, page)), read)
    return catalog
