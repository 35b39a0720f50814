"""Passes bytes both ways after an upgrade. Of a WebSocket it follows the frames, to tell data from pings."""

import asyncio
from contextlib import suppress
from itertools import cycle

from unpin.gateway.flight import Flight, alongside
from unpin.gateway.peer import Broken, Peer

_HALF_CLOSED_SECONDS = 30.0

# RFC 6455, section 5.
_FINAL = _MASKED = 0x80
_CONTROL, _PING, _PONG = 0x8, 0x9, 0xA
_LENGTH_BYTES = {126: 2, 127: 8}
_MOST_HEADER_BYTES = 14
_SERVICE_RESTART = (1012).to_bytes(2)  # on 1000 or 1001, clients such as JupyterLab do not reconnect
_CLOSE_FOR_CALLER = b"\x88\x02" + _SERVICE_RESTART
_CLOSE_FOR_ACTOR = b"\x88\x82\0\0\0\0" + _SERVICE_RESTART


class Frames:
    """Follows where the frames begin in one direction of a WebSocket."""

    __slots__ = ("_header", "_is_data", "_left")

    def __init__(self) -> None:
        self._header = b""  # the start of the next
        self._left = 0  # of this frame's payload
        self._is_data = False

    @property
    def is_between_frames(self) -> bool:
        return not (self._header or self._left)

    def has_data(self, data: bytes) -> bool:
        """Take the next bytes, and tell whether any of them belongs to a data frame."""
        found, at = bool(self._left) and self._is_data, self._left
        if self._header:
            data, self._header = self._header + data, b""
        while at < len(data):
            header = data[at : at + _MOST_HEADER_BYTES]
            self._is_data = not header[0] & _CONTROL
            found |= self._is_data
            if (size := _frame_bytes(header)) is None:
                self._header, at = header, len(data)
            else:
                at += size
        self._left = at - len(data)
        return found


def _frame_bytes(start: bytes) -> int | None:
    """Return the size of a whole frame, if its start is enough to tell."""
    if len(start) < 2:
        return None
    length = start[1] & ~_MASKED
    end = 2 + _LENGTH_BYTES.get(length, 0)
    if len(start) < end:
        return None
    return end + (4 if start[1] & _MASKED else 0) + (int.from_bytes(start[2:end]) if end > 2 else length)


class Tunnel:
    def __init__(self, caller: Peer, actor: Peer, *, is_websocket: bool) -> None:
        self._caller = caller
        self._actor = actor
        self._from_caller = Frames() if is_websocket else None
        self._from_actor = Frames() if is_websocket else None

    async def run(self, flight: Flight) -> None:
        """Pass bytes until the actor's end, or for a while after the caller's."""
        try:
            with suppress(Broken, TimeoutError):
                async with asyncio.timeout(None) as timeout:

                    async def from_caller() -> None:
                        await _pump(self._caller, self._actor, self._from_caller, flight)
                        # An actor that ignores the end must not be kept awake by it.
                        timeout.reschedule(asyncio.get_running_loop().time() + _HALF_CLOSED_SECONDS)

                    await alongside(_pump(self._actor, self._caller, self._from_actor, flight), from_caller())
        except asyncio.CancelledError:
            if self._from_caller and self._from_caller.is_between_frames:
                self._actor.send(_CLOSE_FOR_ACTOR)
            raise

    async def answer_pings(self) -> None:
        """Stand in for the actor. Return when the caller sends anything but a ping or a pong."""
        if not all(frames and frames.is_between_frames for frames in (self._from_caller, self._from_actor)):
            return
        pending = b""
        while data := await self._caller.read():
            pending += data
            while len(pending) >= 2:
                if (
                    pending[0] not in (_FINAL | _PING, _FINAL | _PONG)
                    or not _MASKED <= pending[1] < _MASKED + 126
                ):
                    return
                if len(pending) < (size := 6 + pending[1] - _MASKED):
                    break
                if pending[0] == _FINAL | _PING:
                    payload = bytes(byte ^ mask for byte, mask in zip(pending[6:size], cycle(pending[2:6])))
                    await self._caller.write(bytes([_FINAL | _PONG, len(payload)]) + payload)
                pending = pending[size:]

    def say_goodbye_to_caller(self) -> None:
        if self._from_actor and self._from_actor.is_between_frames:
            self._caller.send(_CLOSE_FOR_CALLER)


async def _pump(source: Peer, target: Peer, frames: Frames | None, flight: Flight) -> None:
    while data := await source.read():
        if frames is None or frames.has_data(data):
            flight.note_data()
        try:
            await target.write(data)
        except Broken:
            return  # what the target sent before it closed is still delivered
        del data  # or each quiet tunnel would keep its last read
    target.end_writing()
