"""Two processes that count in memory and in a file, and get SIGCONT from a timer of their own.

One whose file is ahead of its memory has run past a snapshot, and ends the actor. Any request gets the count.
"""

import ctypes
import os
import signal
import socket
import struct
import threading
import time
from contextlib import suppress

libc, count, slower = ctypes.CDLL(None), 0, int(os.environ.get("SLOWER", 1))


def start_timer():
    signal.signal(signal.SIGCONT, lambda *_: None)
    timer, event = ctypes.c_void_p(), struct.pack("Qii48x", 0, signal.SIGCONT, 0)
    assert libc.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0
    assert libc.timer_settime(timer, 0, struct.pack("2q", 0, 5_000_000 * slower) * 2, None) == 0


def tick(path):
    global count
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    while os.fstat(file).st_size == count:
        count += os.write(file, b".")
        time.sleep(0.002 * slower)
    print(f"{path} has {os.fstat(file).st_size}, and the memory {count}", flush=True)
    os.kill(2, signal.SIGKILL)


if os.fork() == 0:
    start_timer()
    tick("/tmp/child")
start_timer()
threading.Thread(target=tick, args=["/tmp/parent"]).start()
listener = socket.create_server(("", 8080))
while True:
    with listener.accept()[0] as connection, suppress(OSError):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n%d" % count)
