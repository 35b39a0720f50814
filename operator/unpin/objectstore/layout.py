"""The keys of a snapshot's objects, under the store's prefix."""

import re
from typing import NamedTuple

from unpin.objectstore.errors import ObjectStoreError
from unpin.store import RefusedError
from unpin.store.layout import name_of, parse_name

ROOT = "unpin-v1"
MANIFEST = "manifest"

_DIGEST = re.compile("blake3:([0-9a-f]{64})")
_MANIFEST_KEY = re.compile(f"{ROOT}/([^/]+)/([^/]+)/([0-9a-f]{{64}})/{MANIFEST}")


def snapshot_prefix(namespace: str, id: str) -> str:
    try:
        name_of(namespace, id)
    except RefusedError as error:
        raise ObjectStoreError(str(error)) from None
    return f"{ROOT}/{namespace}/{id}"


class Location(NamedTuple):
    """Where one snapshot's objects are.

    The digest is in every key, so two writers of one key always write the same pages.
    """

    namespace: str
    id: str
    digest: str

    @property
    def prefix(self) -> str:
        if not (match := _DIGEST.fullmatch(self.digest)):
            raise ObjectStoreError(f"{self.digest[:80]!r} is not a snapshot's digest")
        return f"{snapshot_prefix(self.namespace, self.id)}/{match[1]}"

    @property
    def manifest(self) -> str:
        return f"{self.prefix}/{MANIFEST}"

    def pack(self, number: int) -> str:
        return f"{self.prefix}/pack-{number:06}"


def location_of_manifest(key: str) -> Location | None:
    match = _MANIFEST_KEY.fullmatch(key)
    if not (match and parse_name(f"{match[1]}.{match[2]}")):
        return None
    return Location(match[1], match[2], f"blake3:{match[3]}")
