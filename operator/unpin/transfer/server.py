"""Serves this node's verified copies, its pinned drafts, and the snapshots that it hands over, to its peers."""

import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

import structlog
from pydantic import ValidationError

from unpin.api.agent import Holding
from unpin.api.names import TRANSFER_PORT
from unpin.core.settings import backoff
from unpin.store import Copy, DamagedError, Store, StoreError
from unpin.store.directory import CopyDirectory, read_verified
from unpin.store.manifest import Manifest
from unpin.store.pages import CHUNK_PAGES, PageFiles
from unpin.transfer.meter import Meter, unmetered
from unpin.transfer.wire import (
    MAX_TEXT_BYTES,
    Ask,
    Connection,
    Hello,
    PeerError,
    Request,
    Sockets,
    Throttle,
)

log = structlog.get_logger(__name__)

MAX_CONNECTIONS = 96  # more wait in the listen queue
HANDSHAKE_SECONDS = 5.0
IDLE_SECONDS = 60.0


class _Offer(NamedTuple):
    store: Store
    on_read: Callable[[], None]


class TransferServer:
    """Serves copies to peers, on threads of its own.

    Assign to `tls` to use a renewed certificate for new connections.
    """

    def __init__(
        self,
        store: Store,
        tls: ssl.SSLContext,
        *,
        on_damaged: Callable[[Copy], None] | None = None,
        throttle: Throttle | None = None,
        meter: Meter = unmetered,
    ) -> None:
        """Call `on_damaged` on a server thread, perhaps repeatedly, once the store has marked a copy."""
        self.tls = tls
        self._store, self._on_damaged, self._throttle, self._meter = store, on_damaged, throttle, meter
        self._sockets = Sockets()
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._threads = ThreadPoolExecutor(MAX_CONNECTIONS, "unpin-serve")
        self._listening: tuple[socket.socket, threading.Thread] | None = None
        # A transfer's streams share one manifest, which may be large.
        self._manifests: WeakValueDictionary[str, Manifest] = WeakValueDictionary()
        self._loading = threading.Lock()
        self._offers: dict[tuple[str, str], _Offer] = {}

    @property
    def tls(self) -> ssl.SSLContext:
        return self._tls

    @tls.setter
    def tls(self, tls: ssl.SSLContext) -> None:
        if tls.verify_mode != ssl.CERT_REQUIRED:
            raise ValueError("the transfer server's TLS context must require a client certificate")
        self._tls = tls

    def start(self, host: str = "", port: int = TRANSFER_PORT) -> int:
        """Listen, by default on every address, and return the port."""
        both = not host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=512, dualstack_ipv6=both)
        thread = threading.Thread(target=self._accept, args=(listener,), name="unpin-accept", daemon=True)
        self._listening = listener, thread
        thread.start()
        return int(listener.getsockname()[1])

    def close(self) -> None:
        """Stop listening, cut every connection and wait for the threads."""
        self._sockets.cut()
        if self._listening:
            listener, thread = self._listening
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            thread.join()
            listener.close()
        self._threads.shutdown()

    @contextmanager
    def offering(self, store: Store, copy: Copy, on_read: Callable[[], None]) -> Iterator[None]:
        """Serve a copy from another store too. `on_read` is called on a server thread, for each request."""
        key = copy.namespace, copy.id

        def note_reading() -> None:
            if self._offers.get(key) is not offer:
                raise PeerError("its copy was deleted during the transfer")
            on_read()

        offer = self._offers[key] = _Offer(store, note_reading)
        try:
            yield
        finally:
            del self._offers[key]

    def _accept(self, listener: socket.socket) -> None:
        failures = 0
        while not self._sockets.are_cut:
            self._slots.acquire()
            try:
                sock, address = listener.accept()
            except OSError as error:
                self._slots.release()
                if not self._sockets.are_cut:
                    log.warning("cannot accept a transfer", error=str(error))
                    time.sleep(backoff(failures := failures + 1, 0.1, 1))
            else:
                failures = 0
                self._threads.submit(self._serve_peer, sock, address[0])

    def _serve_peer(self, plain: socket.socket, peer: str) -> None:
        try:
            with plain:
                plain.settimeout(HANDSHAKE_SECONDS)
                sock = self._tls.wrap_socket(plain, server_side=True, do_handshake_on_connect=False)
            with self._sockets.connection(sock, self._throttle, self._meter, IDLE_SECONDS) as connection:
                try:
                    connection.greet()
                    self._serve(connection, *self._find(connection))
                except (PeerError, StoreError, OSError) as error:
                    connection.refuse(str(error))
        except (PeerError, OSError) as error:
            log.debug("a peer could not connect", peer=peer, error=str(error))
        except Exception:
            log.exception("serving a copy failed", peer=peer)
        finally:
            self._slots.release()

    def _find(self, connection: Connection) -> tuple[_Offer, Copy]:
        try:
            hello = Hello.model_validate_json(bytes(connection.receive(MAX_TEXT_BYTES).data))
        except ValidationError as error:
            raise PeerError("the request names no valid namespace, id and digest") from error
        offer = self._offers.get((hello.namespace, hello.id)) or _Offer(self._store, lambda: None)
        copy = offer.store.get(hello.namespace, hello.id)
        if copy is None or (copy.state is Holding.CACHED and copy not in offer.store.pins):
            raise PeerError("it has no such copy")
        if copy.state is Holding.DAMAGED:
            raise PeerError(f"its copy is damaged: {copy.message}")
        if copy.digest != hello.digest:
            raise PeerError(f"its copy has another digest, {copy.digest}")
        return offer, copy

    def _serve(self, connection: Connection, offer: _Offer, copy: Copy) -> None:
        store = offer.store
        try:
            with store.reading(copy) as directory:
                with self._loading:
                    manifest = self._manifests.get(copy.digest) or store.read_manifest(copy)
                    self._manifests[copy.digest] = manifest
                with PageFiles(directory.root, manifest.pages) as files:
                    while True:
                        request = connection.next_request()
                        offer.on_read()
                        if request.ask is Ask.MANIFEST:
                            answer: bytes | memoryview = store.export_manifest(copy)
                        else:
                            answer = _read(request, directory, manifest, files)
                        connection.send(answer, compress=request.compress)
        except DamagedError as error:
            marked = store.get(copy.namespace, copy.id)
            if marked is None or marked.is_sound:
                raise PeerError("its copy was deleted during the transfer") from error
            log.warning("a copy is damaged", namespace=copy.namespace, id=copy.id, error=str(error))
            if self._on_damaged and store is self._store:
                self._on_damaged(marked)
            raise PeerError(f"its copy is damaged: {error}") from error


def _read(request: Request, directory: CopyDirectory, manifest: Manifest, files: PageFiles) -> memoryview:
    if request.chunk >= manifest.pages.chunk_count:
        raise PeerError(f"the snapshot has no chunk {request.chunk}")
    count = manifest.pages.pages_in(request.chunk)
    match request.ask:
        case Ask.HINTS:
            return directory.read_hints(request.chunk * CHUNK_PAGES, count).data.cast("B")
        case Ask.PAGES:
            # Not hashed here: the client does that, and asks for the whole chunk if it fails.
            return files.read_some(request.chunk, request.wanted[:count])
        case _:
            return read_verified(files, manifest, request.chunk)
