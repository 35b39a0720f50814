"""Two periodic timerfds: one is read all the time, and one is overdue at a pause. After CRIU's bug report 3162."""

import ctypes
import os
import select
import struct
import threading
import time
import types

S = types.SimpleNamespace(n=0)


def timer(period_ns):
    libc = ctypes.CDLL(None, use_errno=True)
    fd = libc.timerfd_create(time.CLOCK_MONOTONIC, 0)
    assert fd >= 0, os.strerror(ctypes.get_errno())
    assert libc.timerfd_settime(fd, 0, struct.pack("4q", 0, period_ns, 0, period_ns), None) == 0
    return fd


def pump():
    while True:
        S.ticks += struct.unpack("Q", os.read(S.busy, 8))[0]


def setup():
    S.ticks, S.busy, S.lazy, S.last = 0, timer(5_000_000), timer(50_000_000), time.monotonic()
    threading.Thread(target=pump, daemon=True).start()


def check():
    assert time.monotonic() >= S.last, "the monotonic clock went backwards"
    S.last, wrong = time.monotonic(), []
    time.sleep(0.1)
    before = S.ticks
    time.sleep(0.4)
    if S.ticks == before:
        wrong.append("the 5 ms timer that a thread reads has stopped")
    for i in range(3):
        if not select.select([S.lazy], [], [], 1)[0]:
            wrong.append(f"the 50 ms timer gave {i} reads, then nothing")
            break
        os.read(S.lazy, 8)
    assert not wrong, "; ".join(wrong)
    return f"{S.ticks} ticks"
