"""The actor. Its memory is a function of its name and its count, so the checker knows what it must hash to.

A fork answers to its own name, and keeps that of its origin for its memory.
"""

import hashlib
import json
import mmap
import os
import random
import socket
import sys
import time
import zlib
from contextlib import suppress
from pathlib import Path

PAGE, PAGES = 4096, 512
STRIDE = 64  # a step rewrites every 64th page, so that consecutive snapshots share most of them
FRESH = "fresh"
MARK_SIZE = 64
BALLAST_CHECKED = 6  # MiB, for each answer


def written_at(index, count):
    return max(0, count - (count - index) % STRIDE)


def page(name, index, count):
    """Some are zero and some repeat, as transfers treat those differently."""
    kind = zlib.crc32(f"{name}/{index}/{count}".encode()) % 8
    seed = f"{count % 5}" if kind == 1 else f"{name}/{index}/{count}"
    return hashlib.shake_128(seed.encode()).digest(PAGE) if kind else bytes(PAGE)


class State:
    def __init__(self, name, file):
        self.name, self.file = name, file
        self.memory = mmap.mmap(-1, PAGE * PAGES, mmap.MAP_PRIVATE)
        self.ballast = [
            bytearray(os.urandom(1 << 20)) for _ in range(int(os.environ.get("BALLAST_MIB", "0")))
        ]
        self.checksums = list(map(zlib.crc32, self.ballast))
        while not self._began():  # an exit could be paused half way, and would then end every resume
            time.sleep(0.2)

    def _began(self):
        """False if the disk is full."""
        with suppress(OSError):
            self._write(range(PAGES), 0, FRESH)
            return True
        return False

    def _write(self, indexes, count, mark):
        # In place, which takes no room; and first, so that a full disk cannot leave half a step.
        with open(os.open(self.file, os.O_WRONLY | os.O_CREAT), "w") as file:
            file.write(mark.ljust(MARK_SIZE))
        for index in indexes:
            self.memory[index * PAGE : (index + 1) * PAGE] = page(self.name, index, count)
        self.count, self.mark = count, mark

    def step(self, old, new):
        """Only from the state that the caller expects, so that a late request cannot surprise it."""
        if old == self.mark:
            count = self.count + 1
            self._write(range(count % STRIDE, PAGES, STRIDE), count, new)
            if self.ballast:  # or every node would soon have all of it, and no load or round would last
                index = random.randrange(len(self.ballast))
                self.ballast[index][:] = os.urandom(1 << 20)
                self.checksums[index] = zlib.crc32(self.ballast[index])

    def describe(self):
        digest = sum(zlib.crc32(self.memory[i * PAGE : (i + 1) * PAGE], i) for i in range(PAGES))
        for index in random.sample(range(len(self.ballast)), min(BALLAST_CHECKED, len(self.ballast))):
            digest += zlib.crc32(self.ballast[index]) != self.checksums[index]
        file = self.file.read_text().rstrip() if self.file.exists() else None
        return {"count": self.count, "mark": self.mark, "digest": digest, "file": file}


def answer(client, state):
    """POST /NAME/OLD/NEW. The address may have passed to another actor, hence the name."""
    client.settimeout(2)
    with client.makefile("rb") as lines:
        name, old, new = lines.readline().decode().split()[1].split("/")[-3:]
        while lines.readline().strip():
            pass
    if name != socket.gethostname():
        client.sendall(b"HTTP/1.0 421 Another actor\r\n\r\n")
        return
    state.step(old, new)
    body = json.dumps(state.describe()).encode()
    client.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))


def serve(tag):
    name = socket.gethostname()
    Path("/proc/self/comm").write_text(f"{tag}:{name}")  # how the checker finds it among a node's processes
    state = State(name, Path("/tmp/mark"))
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    listener = socket.create_server(("", 8080), family=family, dualstack_ipv6=both)
    while True:
        # A probe only connects, and a pause closes the connection.
        with suppress(OSError, IndexError, ValueError), listener.accept()[0] as client:
            answer(client, state)


if __name__ == "__main__":
    serve(sys.argv[1])
