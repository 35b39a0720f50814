"""A sampler keeps files in /proc open, one of them a thread's. After CRIU's bug report 1553."""

import os
import threading
import types

S = types.SimpleNamespace(n=0)


def setup():
    worker = threading.Thread(target=threading.Event().wait, daemon=True)
    worker.start()
    pid, tid = os.getpid(), worker.native_id
    paths = {pid: f"/proc/{pid}/stat", tid: f"/proc/{pid}/task/{tid}/stat"}
    S.files = {owner: os.open(path, os.O_RDONLY) for owner, path in paths.items()}


def check():
    for owner, fd in S.files.items():
        first = os.pread(fd, 4096, 0).split()[0]
        assert int(first) == owner, f"the file of {owner} describes {first}"
    return "both files read"
