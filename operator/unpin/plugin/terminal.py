"""Handles the user's end of a console session: standard input and output, which may be a terminal."""

import asyncio
import codecs
import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from unpin.api.console import CHUNK_BYTES, Channel, Size
from unpin.plugin.output import harmless


def has_input() -> bool:
    return os.isatty(0)


class Sink:
    """Writes a session's output to stdout or stderr.

    A pipe or a file gets the exact bytes. A terminal gets control characters only if -t asked for that.
    """

    def __init__(self, descriptor: int, raw: bool) -> None:
        self._descriptor = descriptor
        self._raw = raw or not os.isatty(descriptor)
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def write(self, content: bytes) -> None:
        if not self._raw:
            content = harmless(self._decoder.decode(content)).encode()
        while content:
            select.select([], [self._descriptor], [])
            with suppress(BlockingIOError):
                content = content[os.write(self._descriptor, content) :]


class Frames:
    """Queues the input and terminal sizes that go to the command. Input is read only as fast as it is sent."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queue = asyncio.Queue[bytes]()
        self._room = threading.Semaphore(4)

    async def get(self) -> bytes:
        frame = await self._queue.get()
        if frame[0] == Channel.STDIN:
            self._room.release()
        return frame

    def note_size(self) -> None:
        columns, rows = os.get_terminal_size(0)
        self._queue.put_nowait(Channel.RESIZE.frame(Size(rows=rows, columns=columns)))

    def read_input(self) -> None:
        """Read standard input to its end. It runs on a thread, as an event loop cannot wait for a file."""
        chunk = b"..."
        while chunk and self._room.acquire():
            try:
                select.select([0], [], [])
                chunk = os.read(0, CHUNK_BYTES)
            except OSError:
                chunk = b""
            with suppress(RuntimeError):  # the session is over
                self._loop.call_soon_threadsafe(self._queue.put_nowait, Channel.STDIN.frame(chunk))


@contextmanager
def input_frames(as_terminal: bool) -> Iterator[Frames]:
    frames, loop = Frames(), asyncio.get_running_loop()
    with ExitStack() as stack:
        if as_terminal:
            stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, tty.setraw(0, termios.TCSANOW))
            loop.add_signal_handler(signal.SIGWINCH, frames.note_size)
            stack.callback(loop.remove_signal_handler, signal.SIGWINCH)
            frames.note_size()
        threading.Thread(target=frames.read_input, daemon=True).start()
        yield frames
