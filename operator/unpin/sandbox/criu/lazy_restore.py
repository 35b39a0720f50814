"""Has CRIU restore without most of the memory, and gives the processes' userfaultfds to a loader."""

import os
import socket
import struct
import time
from collections.abc import Iterator
from itertools import starmap
from pathlib import Path

from unpin.sandbox.criu import lazy_plan
from unpin.sandbox.engine import CopyDamaged, LaunchFailed, LazySnapshot, Loading
from unpin.sandbox.lazy import keeper
from unpin.sandbox.lazy.loader import Loader
from unpin.sandbox.lazy.page_file import PageFile
from unpin.sandbox.lazy.space import Space
from unpin.sandbox.linux import forking, syscalls
from unpin.sandbox.linux.process import Process
from unpin.sandbox.linux.userfaultfd import Faults
from unpin.sandbox.paths import NodePaths
from unpin.sandbox.run import first_pages
from unpin.sandbox.run.loading import LoadingNote

OPTION = "--lazy-pages"

_SOCKET = "lazy-pages.socket"  # in CRIU's working directory
_PID = struct.Struct("i")
_RESTORE_IS_OVER = 0x52535446  # in place of a pid
_PR_SET_THP_DISABLE = 41
_ARRIVAL_POLL = 0.001


def forbid_huge_pages() -> None:
    """Call this in CRIU's process, which undoes it in the actor's.

    A huge page around one page that CRIU fills would leave zeros in the place of all its neighbours.
    """
    syscalls.call("prctl", _PR_SET_THP_DISABLE, 1, 0, 0, 0)


class LazyRestore:
    """One lazy restore. Once it is made, every byte that CRIU will read has been checked."""

    def __init__(
        self, paths: NodePaths, home: Path, directory: Path, snapshot: LazySnapshot, memory_limit: int | None
    ) -> None:
        self._paths, self._home = paths, home
        self._headroom = lazy_plan.headroom(directory, memory_limit)
        self._plans = lazy_plan.plan(directory / "images", self._headroom)
        self._first = first_pages.read(directory)
        self._note = LoadingNote(home)
        names = {*snapshot.unchecked, *(name for plan in self._plans.values() for name in plan.files)}
        self._files = {name: PageFile(directory, name, snapshot) for name in names}
        self._check(list(self._chunks_that_criu_reads()), snapshot.is_arriving)
        first_pages.write(home, self._first)

    def _chunks_that_criu_reads(self) -> Iterator[tuple[PageFile, int]]:
        lazy = {plan.file: plan.extents for plan in self._plans.values()}
        left = {each.file: (each, plan.eager_left) for plan in self._plans.values() for each in plan.left}
        for name, file in self._files.items():
            if name in left:
                found, eager = left[name]
                chunks = file.unchecked_within(filter(None, starmap(found.span, eager)))
            else:
                chunks = file.unchecked_outside(
                    (each.offset, each.offset + each.size) for each in lazy.get(name, ())
                )
            yield from ((file, chunk) for chunk in chunks)

    def _check(self, needed: list[tuple[PageFile, int]], is_arriving: bool) -> None:
        arrived_at = time.monotonic()
        while lacking := [(file, chunk) for file, chunk in needed if not file.is_right(chunk)]:
            if not is_arriving:
                raise CopyDamaged("a page of the snapshot does not match its manifest")
            if len(lacking) < len(needed):
                arrived_at = time.monotonic()
            elif time.monotonic() - arrived_at > self._paths.step_timeout:
                raise CopyDamaged("the snapshot's pages have stopped arriving")
            self._note.write(Loading(0, True, tuple(file.number_in_snapshot(each) for file, each in lacking)))
            needed = lacking
            time.sleep(_ARRIVAL_POLL)
            for file in {file for file, _ in lacking}:
                file.reopen()

    def pagemaps(self) -> dict[str, bytes]:
        """Return the images that CRIU must read in place of the snapshot's."""
        return {f"pagemap-{pid}.img": bytes(plan.pagemap) for pid, plan in self._plans.items()}

    def start_loader(self) -> None:
        """Call this before CRIU starts."""
        self._channel, theirs = socket.socketpair()
        with (
            theirs,
            socket.socket(socket.AF_UNIX) as listener,
            syscalls.opened(self._home, os.O_PATH) as home,
        ):
            listener.bind(f"/proc/self/fd/{home}/{_SOCKET}")  # the home's own path may be too long
            listener.listen()
            kept = [theirs.fileno(), listener.fileno(), *self._note.descriptors]
            kept += (file.fd for file in self._files.values())
            forking.in_background(lambda: self._load(listener, theirs), kept)

    def hand_over(self, init: Process) -> None:
        """Return once the actor is sure to get its pages or to end. Call this while CRIU still holds it."""
        self._channel.sendall(_PID.pack(init.pid))
        if (answer := self._channel.recv(4096)) != b".":
            raise LaunchFailed(
                f"the actor's memory cannot be loaded: {os.fsdecode(answer) or 'its loader ended'}"
            )

    def _load(self, listener: socket.socket, channel: socket.socket) -> None:
        """Be the loader, in a process of its own. Should it end before the handover, the actor never runs."""
        try:
            keeper.outlive_the_agent(self._paths)
            loader = Loader(self._note, self._first, self._paths.page_patience, self._headroom)
            self._receive_processes(loader, listener, channel)
            loader.serve_restore([channel.fileno()])
            init = Process(*_PID.unpack(channel.recv(_PID.size)))
        except Exception as error:
            channel.sendall(os.fsencode(str(error) or repr(error)))
            return
        keeper.keep(self._paths, loader, self._note, init, lambda: channel.sendall(b"."))

    def _receive_processes(self, loader: Loader, listener: socket.socket, channel: socket.socket) -> None:
        """Serve the restore until CRIU says that it is over."""

        def wait_for(wanted: socket.socket) -> None:
            if wanted.fileno() not in loader.serve_restore([wanted.fileno(), channel.fileno()]):
                raise LaunchFailed("the restore was called off")

        missing = {pid: plan.missing() for pid, plan in self._plans.items()}  # while CRIU starts
        wait_for(listener)
        spaces = {}
        with listener.accept()[0] as criu:
            while True:
                wait_for(criu)
                (pid,) = _PID.unpack(criu.recv(_PID.size, socket.MSG_WAITALL))
                if pid == _RESTORE_IS_OVER:
                    break
                if pid > 0:  # a zombie's is negative, and comes with no descriptor
                    (fd,) = socket.recv_fds(criu, 1, 1)[1]
                    if missing[pid].size:
                        files = [self._files[name] for name in self._plans[pid].files]
                        spaces[pid] = Space(Faults(fd), missing[pid], files, pid)
                        loader.add(spaces[pid])
                    else:
                        os.close(fd)
        for pid, plan in self._plans.items():
            # CRIU does not register a mapping that it happened to prepare at its final address.
            for start, end in plan.mappings if missing[pid].size else ():
                spaces[pid].faults.register(start, end)
