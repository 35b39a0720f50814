"""The suite's usual actor: a counter in memory, with a few more things that a move must carry."""

import os
import signal
import socket
import zlib
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer

UDP_CORK = 1
CANARY_REPEATS = 8192

count = 0
ballast = os.urandom(int(os.environ.get("BALLAST_MIB", "0")) << 20)  # random, so that it does not compress
checksum = zlib.crc32(ballast)
canary = b"CANARY!!" * CANARY_REPEATS
held_file = os.open(os.environ.get("HOLD_OPEN", os.devnull), os.O_RDONLY)
corked = []
note = Path("/tmp/note")


def increment(_):
    global count
    count += 1
    return count


def cork(_):
    """CRIU refuses to checkpoint a corked UDP socket."""
    corked.append(socket.socket(type=socket.SOCK_DGRAM))
    corked[-1].setsockopt(socket.IPPROTO_UDP, UDP_CORK, 1)


def soon(action):
    """Act once the answer has been sent."""
    return lambda _: (
        signal.signal(signal.SIGALRM, lambda *_: action()) or signal.setitimer(signal.ITIMER_REAL, 0.1)
    )


ROUTES = {
    "GET /": lambda _: count,
    "POST /": increment,
    "GET /note": lambda _: note.read_text(),
    "POST /note": note.write_text,
    "GET /canary": lambda _: "intact" if canary.count(b"CANARY!!") == CANARY_REPEATS else "damaged",
    "GET /ballast": lambda _: "intact" if zlib.crc32(ballast) == checksum else "damaged",
    "GET /held-file": lambda _: os.pread(held_file, 4096, 0).decode(),
    "POST /exit": soon(lambda: os._exit(7)),
    "POST /grow": soon(lambda: b"x" * (256 << 20)),
    "POST /cork": cork,
    "POST /uncork": lambda _: corked.pop().close(),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        body = str(ROUTES[f"{self.command} {self.path}"](text)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET


TCPServer.address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
TCPServer(("", 8080), Handler).serve_forever()
