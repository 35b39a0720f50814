"""Puts a copy in an object store: its packs, and then the manifest, which makes it count."""

from collections.abc import Sequence

import zstandard

from unpin.api.agent import Holding
from unpin.api.object_store import StoreAccess
from unpin.objectstore import packs
from unpin.objectstore.bucket import Bucket
from unpin.objectstore.errors import NotStored, ObjectStoreError
from unpin.objectstore.layout import Location
from unpin.objectstore.tasks import Throttle, blaming_this_node, each, pace
from unpin.store import Copy, Store
from unpin.store.directory import read_verified
from unpin.store.manifest import Manifest
from unpin.store.pages import PageFiles
from unpin.threads import Check, on_thread


async def upload(
    store: Store, access: StoreAccess, namespace: str, id: str, *, throttle: Throttle | None = None
) -> None:
    """Make sure that the object store has a whole copy, or raise ObjectStoreError.

    What is there already is read back, and written only if it is wrong. So a repeat writes nothing,
    continues an interrupted upload, or repairs a damaged one. A local copy found damaged is marked.
    After a failure or a cancellation, the packs stay for the next try or for `purge`.
    """
    copy = store.get(namespace, id)
    if not copy or copy.state is not Holding.VERIFIED:
        raise ObjectStoreError(f"this node has no verified copy of {namespace}/{id}")

    def read_manifest(_: Check) -> tuple[Manifest, bytes]:
        with store.reading(copy):
            return store.read_manifest(copy), store.export_manifest(copy)

    with blaming_this_node("read its copy"):
        manifest, encoded = await on_thread(read_manifest)
        try:
            await _Upload(store, copy, manifest, await Bucket.open(access, namespace), throttle).run(encoded)
        except NotStored as error:  # of the bucket, which is no verdict on the snapshot
            raise ObjectStoreError(str(error)) from None


class _Upload:
    def __init__(
        self, store: Store, copy: Copy, manifest: Manifest, bucket: Bucket, throttle: Throttle | None
    ) -> None:
        self._store, self._copy, self._manifest = store, copy, manifest
        self._bucket, self._throttle = bucket, throttle
        self._location = Location(copy.namespace, copy.id, copy.digest)

    async def run(self, encoded: bytes) -> None:
        plan = await on_thread(lambda _: packs.plan(self._manifest))
        chunks = {self._location.pack(number): chunks for number, chunks in enumerate(plan)}
        wanted = {*chunks, self._location.manifest}
        present = {
            key async for page in self._bucket.keys(self._location.prefix) for key in page if key in wanted
        }

        async def store_pack(key: str) -> None:
            if not (key in present and await self._has_pack(key, chunks[key])):
                await self._bucket.put(key, await on_thread(lambda check: self._pack(chunks[key], check)))

        await each(chunks, store_pack)
        if not (self._location.manifest in present and await self._has_manifest(encoded)):
            await on_thread(lambda check: pace(self._throttle, len(encoded), check))
            await self._bucket.put(self._location.manifest, encoded)
            # The last node may go on this word, and keys that can write may not be able to read.
            if not await self._has_manifest(encoded):
                raise ObjectStoreError(f"{self._bucket.url} took the manifest, and does not give it back")

    def _pack(self, chunks: Sequence[int], check: Check) -> bytes:
        compressor, records = zstandard.ZstdCompressor(level=1), [packs.GREETING]
        with (
            self._store.reading(self._copy) as directory,
            PageFiles(directory.root, self._manifest.pages) as files,
        ):
            for chunk in chunks:
                records.append(packs.encode_chunk(read_verified(files, self._manifest, chunk), compressor))
                pace(self._throttle, len(records[-1]), check)
        return b"".join(records)

    async def _has_pack(self, key: str, chunks: Sequence[int]) -> bool:
        try:
            pack = await self._bucket.get(key, packs.MAX_PACK_BYTES)
            await on_thread(lambda check: pace(self._throttle, len(pack), check))
            await on_thread(lambda _: packs.check(pack, self._manifest, chunks))
        except NotStored:
            return False
        return True

    async def _has_manifest(self, encoded: bytes) -> bool:
        try:
            return await self._bucket.get(self._location.manifest, len(encoded)) == encoded
        except NotStored:
            return False
