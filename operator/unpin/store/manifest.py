"""The signed manifest: a signature line, a header line, and a body that the header pins by its hash."""

import hmac
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from typing import Annotated, BinaryIO, Literal

import msgspec
from blake3 import blake3
from pydantic import ValidationError

from unpin.api.agent import Addressed, Origin
from unpin.store import tree
from unpin.store.errors import DamagedError, RefusedError, UnreadableError
from unpin.store.pages import PageMap
from unpin.store.tree import Entry

VERSION = 1
MAX_MANIFEST_BYTES = 128 << 20

_MAGIC = b"unpin-manifest"
_MAX_HEADER_BYTES = 64 << 10
_HASH_BYTES = 32


class Header(Addressed):
    kind: Literal["actor", "adopted"]
    origin: Origin | None = None
    size_bytes: int
    data_bytes: int  # in pages that are not zero: about what a copy takes on disk
    body_hash: str
    sealed_at: int = 0  # Unix time; recovery goes by it when two actors had one name
    draft: bool | None = None  # here, since a crash may lose a marker that was never synced


class _Body(msgspec.Struct, array_like=True):
    entries: Annotated[list[Entry], msgspec.Meta(max_length=tree.MAX_ENTRIES)]
    chunk_hashes: bytes


@dataclass(frozen=True)
class Manifest:
    header: Header
    digest: str
    entries: list[Entry]
    chunk_hashes: bytes

    @cached_property
    def pages(self) -> PageMap:
        return PageMap(self.entries)

    def hash_of(self, chunk: int) -> bytes:
        return self.chunk_hashes[chunk * _HASH_BYTES : (chunk + 1) * _HASH_BYTES]

    def hashes_of(self, chunks: range) -> bytes:
        return self.chunk_hashes[chunks.start * _HASH_BYTES : chunks.stop * _HASH_BYTES]


@dataclass(frozen=True)
class Contents:
    """What a manifest records of a tree."""

    entries: list[Entry]
    chunk_hashes: bytes
    data_bytes: int


def key_id_of(key: bytes) -> str:
    """Return a name for an install key that does not give the key away."""
    return hmac.digest(key, b"unpin key id", "sha256")[:8].hex()


class Keyring:
    """Writes manifests with the first key, and reads those of any. Nothing is parsed before it is checked."""

    def __init__(self, keys: Sequence[bytes]) -> None:
        if not keys or not all(keys):
            raise ValueError("the store needs an install key")
        self._keys = {key_id_of(key).encode(): key for key in keys}

    def encode(
        self, namespace: str, id: str, origin: Origin | None, contents: Contents, *, draft: bool = False
    ) -> bytes:
        body = msgspec.msgpack.encode(_Body(contents.entries, contents.chunk_hashes))
        header = Header(
            namespace=namespace,
            id=id,
            kind="actor" if origin else "adopted",
            origin=origin,
            size_bytes=sum(entry.size for entry in contents.entries),
            data_bytes=contents.data_bytes,
            body_hash=blake3(body).hexdigest(),
            sealed_at=int(time.time()),
            draft=draft or None,
        )
        line = header.model_dump_json(by_alias=True, exclude_none=True).encode() + b"\n"
        encoded = self._signature(next(iter(self._keys)), line) + line + body
        if len(line) > _MAX_HEADER_BYTES or len(encoded) > MAX_MANIFEST_BYTES:
            raise RefusedError(f"the manifest exceeds {MAX_MANIFEST_BYTES >> 20} MiB, or its header 64 KiB")
        return encoded

    def read_header(self, stream: BinaryIO, namespace: str, id: str) -> tuple[Header, str]:
        """Check the signature, and return the header and the snapshot's digest. The body is not read."""
        signature = stream.readline(256)
        fields = signature.split()
        if len(fields) < 2 or fields[0] != _MAGIC:
            raise DamagedError("the manifest does not begin as one")
        if fields[1] != b"%d" % VERSION:
            raise UnreadableError(
                f"the manifest has version {tree.shown(fields[1])}, and this release reads version {VERSION}"
            )
        if len(fields) != 4:
            raise DamagedError("the manifest has no signature")
        if fields[2] not in self._keys:
            raise UnreadableError(f"the manifest is signed with the unknown key {tree.shown(fields[2])}")
        line = stream.readline(_MAX_HEADER_BYTES)
        if not hmac.compare_digest(signature, self._signature(fields[2], line)):
            raise DamagedError("the manifest does not match its signature")
        try:
            header = Header.model_validate_json(line)
        except ValidationError as error:
            raise UnreadableError(f"this release cannot read the manifest's header: {error}") from error
        if (header.namespace, header.id) != (namespace, id):
            raise DamagedError("the manifest was signed for another namespace or snapshot")
        return header, f"blake3:{blake3(line).hexdigest()}"

    def authenticate(self, encoded: bytes, namespace: str, id: str, digest: str) -> tuple[Header, memoryview]:
        """Check every byte, and return the header and the unparsed body."""
        stream = BytesIO(encoded)
        header, found = self.read_header(stream, namespace, id)
        if found != digest:
            raise DamagedError(f"the manifest has the digest {found}, not {digest}")
        raw = memoryview(encoded)[stream.tell() :]
        if blake3(raw).hexdigest() != header.body_hash:
            raise DamagedError("the manifest's list of files does not match its signature")
        return header, raw

    def decode(self, encoded: bytes, namespace: str, id: str, digest: str) -> Manifest:
        header, raw = self.authenticate(encoded, namespace, id, digest)
        try:
            body = msgspec.msgpack.decode(raw, type=_Body)
        except (msgspec.DecodeError, RecursionError) as error:
            raise UnreadableError(f"this release cannot read the manifest's body: {error}") from error
        tree.check(body.entries)
        manifest = Manifest(header, digest, body.entries, body.chunk_hashes)
        if len(body.chunk_hashes) != manifest.pages.chunk_count * _HASH_BYTES:
            raise DamagedError("the manifest's hashes do not cover its files")
        return manifest

    def _signature(self, key_id: bytes, header_line: bytes) -> bytes:
        signed = b"%s %d %s " % (_MAGIC, VERSION, key_id)
        return signed + hmac.digest(self._keys[key_id], signed + header_line, "sha256").hex().encode() + b"\n"
