"""Trees to store, and a description of them that owes nothing to the store's own code."""

import hashlib
import os
import random
import socket
import stat
import struct

import pytest

from unpin.api.agent import Machine, Origin

KEY = b"k" * 32
MIB = 1 << 20
ORIGIN = Origin(
    actor="alice",
    actor_uid="uid-1",
    pool="counters",
    revision="r1",
    image="python@sha256:0",
    machine=Machine(architecture="amd64", cpu_features="avx2"),
)

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="owners, devices and trusted.* need root")


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def put(store, files, id="s1", namespace="team", origin=ORIGIN):
    """Commit a snapshot made from a dict of contents, or by a function that fills a directory."""
    root = store.stage(namespace, id)
    if callable(files):
        files(root)
    else:
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
    return store.commit(namespace, id, origin)


def flip(path, offset, bits=1):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ bits]))


def odd_tree(root):
    (root / "dir/empty").mkdir(parents=True)
    for seed, size in enumerate((0, 1, 4095, 4096, 4097, MIB, MIB + 1)):
        (root / f"dir/size-{size}").write_bytes(noise(size, seed))
    for name in (b"\xff\xfe", b"new\nline", b"-rf", b"...", b"dir-x", "é ".encode(), b"n" * 255):
        (root / os.fsdecode(name)).write_bytes(name)
    (root / "absolute").symlink_to("/nowhere/at/all")
    (root / "up").symlink_to("../../..")
    os.link(root / "dir/size-4097", root / "hard")
    os.link(root / "up", root / "hard-to-symlink", follow_symlinks=False)
    os.mkfifo(root / "fifo")
    with socket.socket(socket.AF_UNIX) as sock, pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        sock.bind("socket")
    with open(root / "sparse", "wb") as file:
        file.seek(9 * MIB + 5)
        file.write(b"island")
        file.truncate(20 * MIB + 3)
    (root / "dir/size-1").chmod(0o4751)
    (root / "dir/empty").chmod(0o1777)
    os.utime(root / "dir", ns=(1, 1_234_567_890_123_456_789))
    os.utime(root / "hard", ns=(1, -5_000_000_001))
    os.utime(root / "absolute", ns=(1, 7), follow_symlinks=False)


def privileged_tree(root):
    os.mknod(root / "whiteout", stat.S_IFCHR, 0)
    os.link(root / "whiteout", root / "whiteout-2")
    (root / "opaque").mkdir()
    os.setxattr(root / "opaque", "trusted.overlay.opaque", b"y")
    (root / "opaque/tool").write_bytes(b"tool")
    os.chown(root / "opaque/tool", 1000, 2000)
    (root / "opaque/tool").chmod(0o6755)
    os.setxattr(root / "opaque/tool", "security.capability", struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0))
    os.setxattr(root / "opaque/tool", b"user.\xff", b"\0\1")
    (root / "link").symlink_to("opaque/tool")
    os.lchown(root / "link", 7, 8)
    os.setxattr(root / "link", "trusted.note", b"", follow_symlinks=False)
    (root / "opaque").chmod(0)


def describe(root):
    paths = sorted([root, *(top / name for top, _, files in root.walk() for name in _ + files)])
    first_names, described = {}, {}
    for path in paths:
        status, name = path.lstat(), str(path.relative_to(root))
        content = None
        if stat.S_ISREG(status.st_mode):
            content = hashlib.sha256(path.read_bytes()).hexdigest()
        elif stat.S_ISLNK(status.st_mode):
            content = os.readlink(path)
        xattrs = {
            key: os.getxattr(path, key, follow_symlinks=False)
            for key in os.listxattr(path, follow_symlinks=False)
        }
        metadata = status.st_mode, status.st_uid, status.st_gid, status.st_rdev, status.st_mtime_ns
        described[name] = metadata, xattrs, content, first_names.setdefault(status.st_ino, name)
    return described
