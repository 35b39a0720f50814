"""A counter that a stop signal cannot hold: a POSIX timer sends it SIGCONT. It also makes files without rest."""

import ctypes
import json
import signal
import socket
import struct
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer

CLOCK_MONOTONIC, SIGEV_SIGNAL = 1, 0
EVERY_NANOSECONDS = 100_000_000

count = files = 0
strays = []  # files that were there before its memory says that it made them
directory = Path("/tmp/files")


def make_file():
    global files
    try:
        (directory / str(files)).touch(exist_ok=False)
    except FileExistsError:
        strays.append(files)
    files += 1


def start_timer():
    signal.signal(signal.SIGCONT, lambda *_: None)  # the kernel suspends a timer whose signal is ignored
    libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
    event = struct.pack("Pii", 0, signal.SIGCONT, SIGEV_SIGNAL).ljust(64, b"\0")
    assert libc.timer_create(CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0
    assert libc.timer_settime(timer, 0, struct.pack("4l", *[0, EVERY_NANOSECONDS] * 2), None) == 0


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        global count
        count += self.command == "POST"
        body = json.dumps({"count": count, "strays": strays}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


directory.mkdir()
for _ in range(5000):  # they make a pause take its time
    make_file()
start_timer()
TCPServer.address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
server = TCPServer(("", 8080), Handler)
server.timeout = 0.02
while True:
    make_file()
    server.handle_request()
