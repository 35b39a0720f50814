"""The only code that deletes from an object store."""

from contextlib import suppress

from unpin.api.object_store import StoreAccess
from unpin.objectstore.bucket import Bucket
from unpin.objectstore.errors import NotStored, ObjectStoreError
from unpin.objectstore.layout import MANIFEST, snapshot_prefix

_ROUNDS = 3


async def purge(access: StoreAccess, namespace: str, id: str) -> None:
    """Delete a snapshot's objects, whole or partial. Return only once a listing has shown that none is left."""
    prefix, bucket = snapshot_prefix(namespace, id), await Bucket.open(access, namespace)
    for _ in range(_ROUNDS):
        # Manifests go first, so that what an interruption leaves is never taken for a whole copy.
        if not await _delete(bucket, prefix, f"/{MANIFEST}"):
            return
        await _delete(bucket, prefix, "")
    raise ObjectStoreError(f"cannot delete from {bucket.url}: objects under {prefix} keep coming back")


async def _delete(bucket: Bucket, prefix: str, ending: str) -> bool:
    """Delete the objects whose keys have an ending. Return whether there was any object at all."""
    found = False
    try:
        async for page in bucket.keys(prefix):
            found = True
            if keys := [key for key in page if key.endswith(ending)]:
                with suppress(NotStored):  # another purge was quicker
                    await bucket.delete(keys)
    except NotStored as error:
        if not str(error).endswith(("NoSuchBucket", "ContainerNotFound")):
            raise ObjectStoreError(str(error)) from None
    return found
