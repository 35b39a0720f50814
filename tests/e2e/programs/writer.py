"""A large actor that keeps writing to random pages, and can tell whether every page is as it left it."""

import mmap
import os
import random
import socket
import threading
import time
import zlib
from array import array
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer

PAGE, MIB = 4096, 1 << 20
SIZE = int(os.environ["BALLAST_MIB"]) * MIB
PAGES_A_SECOND = int(os.environ.get("PAGES_A_SECOND", "0"))

heap = mmap.mmap(-1, SIZE, mmap.MAP_PRIVATE)
for _ in range(SIZE // MIB):
    heap.write(os.urandom(MIB))
checksums = array("I", (zlib.crc32(heap[at : at + PAGE]) for at in range(0, SIZE, PAGE)))
total = sum(checksums)  # so that a stale page does not pass with its stale checksum
count, lock = 0, threading.Lock()


def write(pages):
    global total
    with lock:
        for number in random.sample(range(len(checksums)), int(pages)):
            heap[number * PAGE : (number + 1) * PAGE] = page = random.randbytes(PAGE)
            total -= checksums[number]
            checksums[number] = zlib.crc32(page)
            total += checksums[number]


def keep_writing():
    due = time.monotonic()
    while PAGES_A_SECOND:
        write(PAGES_A_SECOND // 100)
        due = max(due + 0.01, time.monotonic() - 0.1)
        time.sleep(max(due - time.monotonic(), 0.0001))


def check(_):
    with lock:
        found = array("I", (zlib.crc32(heap[at : at + PAGE]) for at in range(0, SIZE, PAGE)))
        return "intact" if found == checksums and sum(found) == total else "damaged"


def increment(_):
    global count
    count += 1
    return count


ROUTES = {"GET /": lambda _: count, "POST /": increment, "GET /ballast": check, "POST /write": write}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        body = str(ROUTES[f"{self.command} {self.path}"](text)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


threading.Thread(target=keep_writing, daemon=True).start()
TCPServer.address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
TCPServer(("", 8080), Handler).serve_forever()
