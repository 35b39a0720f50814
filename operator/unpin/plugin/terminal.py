"""Handles the user's end of a console session: standard input and output, which may be a terminal."""

import codecs
import os
import select
import signal
import termios
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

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


def read_input(size: int) -> bytes:
    """Read from standard input, which is ready. Any error counts as its end."""
    with suppress(OSError):
        return os.read(0, size)
    return b""


@contextmanager
def taken_over() -> Iterator[int]:
    """Put the terminal in raw mode, and yield a pipe that gets a byte now and whenever its size changes."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)

    def note_size(*_: object) -> None:
        with suppress(BlockingIOError):
            os.write(writer, b".")

    with ExitStack() as stack:
        stack.callback(os.close, reader)
        stack.callback(os.close, writer)
        stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, tty.setraw(0, termios.TCSANOW))
        stack.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, note_size))
        note_size()
        yield reader
