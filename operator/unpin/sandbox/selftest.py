"""A real dump and restore. `criu check` passes on kernels where neither works."""

import os
import shutil
import signal
import socket
from pathlib import Path

from unpin.sandbox import criu, files, linux
from unpin.sandbox.engine import SandboxError
from unpin.sandbox.linux import Flag
from unpin.sandbox.node import NodePaths
from unpin.sandbox.process import Process
from unpin.sandbox.stage import mount_overlay


def self_test(paths: NodePaths, scratch: Path) -> None:
    if not any(paths.cgroups.glob("cgroup.procs")) and not any(paths.cgroups.glob("*/cgroup.procs")):
        raise SandboxError(f"the node's cgroups are not mounted at {paths.cgroups}")
    files.remove(scratch)
    try:
        for name in ("image", "upper", "root", "images"):
            (scratch / name).mkdir(parents=True)

        def isolate() -> None:  # whatever is left dies with the new PID namespace
            linux.private_mounts()
            os.unshare(os.CLONE_NEWPID)
            linux.in_child(lambda: _round_trip(paths, scratch))

        linux.in_child(isolate)
    finally:
        files.remove(scratch)


def _round_trip(paths: NodePaths, scratch: Path) -> None:
    linux.mount("proc", "/proc", Flag.NONE)
    shutil.copy(paths.init, scratch / "image/init")
    mount_overlay(scratch, [scratch / "image"], scratch / "root", "self-test")
    ours, theirs = socket.socketpair()
    status = scratch / "status"

    def become_init() -> None:
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        report = os.open(status, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        linux.hand_over([null, null, null, null, report, theirs.fileno()])
        os.execv(scratch / "root/init", ["init", "run", "sleep", "600"])

    pid = linux.spawn(become_init)
    theirs.close()
    ours.sendall(b"\n")
    if error := ours.recv(4096):
        raise SandboxError(error.decode())
    dumped = Process(pid).family()
    criu.run(paths, "dump", scratch / "images", scratch, [f"--tree={pid}", *criu.DUMP])
    if not all(process.ended(2) for process in dumped):
        raise SandboxError("CRIU reported a dump, but left the process running")
    while True:  # frees their pids
        try:
            os.wait()
        except ChildProcessError:
            break
    criu.run(paths, "restore", scratch / "images", scratch, ["--restore-detached"])
    restored = Process(pid)
    restored.send(signal.SIGTERM)  # a live init passes it on, and reports its child's end
    if not restored.ended(10) or status.read_text() != f"{signal.SIGTERM}\n":
        raise SandboxError("a process that CRIU restored did not work")
