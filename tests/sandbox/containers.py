"""Workers as real runc containers, mounted as containerd and the kubelet mount them.

Each has its own mount and network namespaces, so nothing is mounted or routed on this machine.
"""

import itertools
import json
import os
import secrets
import shutil
import subprocess
import textwrap
import time
from pathlib import Path

DEFAULT_CAPABILITIES = [
    f"CAP_{name}"
    for name in ("CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "MKNOD", "NET_BIND_SERVICE", "SETGID", "SETUID")
]
MASKED = ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/timer_list", "/sys/firmware"]
NO_UNSHARE = {
    "defaultAction": "SCMP_ACT_ALLOW",
    "syscalls": [{"names": ["unshare", "keyctl"], "action": "SCMP_ACT_ERRNO"}],
}
# What a tenant's own programs begin with.
TOOLS = """
import ctypes, fcntl, os, signal, struct, time
from pathlib import Path
NEWNS, NEWUSER, NEWPID, NEWNET, BIND, REC = 0x20000, 0x10000000, 0x20000000, 0x40000000, 0x1000, 0x4000
libc = ctypes.CDLL(None, use_errno=True)
def call(name, *words):
    words = [w.encode() if isinstance(w, str) else ctypes.c_long(w) if isinstance(w, int) else w for w in words]
    assert (result := getattr(libc, name)(*words)) >= 0, (name, os.strerror(ctypes.get_errno()))
    return result
def unshare(flags):
    call("unshare", NEWUSER | flags)
    for name, text in (("setgroups", "deny"), ("uid_map", "0 0 1"), ("gid_map", "0 0 1")):
        Path("/proc/self", name).write_text(text)
def stay():
    print("staying", flush=True)
    time.sleep(600)
"""
_numbers = itertools.count(1)


class ConfigVolume:
    """A directory written as the kubelet writes a ConfigMap."""

    def __init__(self, path, content):
        self.path = path
        path.mkdir()
        self.update(content)

    def update(self, content):
        old = list(self.path.glob("..20*"))
        generation = self.path / f"..2026_01_02_03_04_05.{next(_numbers)}"
        for name, text in content.items():
            (generation / name).parent.mkdir(parents=True, exist_ok=True)
            (generation / name).write_bytes(text if isinstance(text, bytes) else text.encode())
            (generation / name).chmod(0o755)
        (self.path / "..data_tmp").symlink_to(generation.name)
        (self.path / "..data_tmp").replace(self.path / "..data")
        for top in {name.split("/")[0] for name in content}:
            if not (self.path / top).is_symlink():
                (self.path / top).symlink_to(f"..data/{top}")
        for directory in old:
            shutil.rmtree(directory)


def script(code):
    return f"#!/usr/bin/env python{TOOLS}{textwrap.dedent(code)}\n"


def _bind(source, destination, mode="ro"):
    return {"type": "bind", "source": str(source), "destination": destination, "options": ["rbind", mode]}


def _special(kind, destination, *options):
    return {"type": kind, "source": kind, "destination": destination, "options": ["nosuid", *options]}


class Container:
    def __init__(
        self,
        directory,
        layers,
        idle,
        *,
        restricted=False,
        read_only=False,
        config=None,
        sub_paths=None,
        masked=MASKED,
        volumes=None,
        image_volume=None,
        cgroups=True,
        memory=None,
        prelude=None,
        more_capabilities=(),
    ):
        """`prelude` is Python that a tenant has put in place of the idle program, and that then executes it."""
        self.id, self._left = secrets.token_hex(32), []
        self.directory = directory = directory / self.id[:8]
        self.address = f"192.0.2.{next(_numbers) % 250 + 1}"
        for name in ("rootfs", "fs", "work", "idle"):
            (directory / name).mkdir(parents=True)
        shutil.copy(idle, directory / "idle/unpin-idle")
        if prelude:
            shutil.copy(idle, directory / "idle/true-unpin-idle")
            code = f"idle = os.open('/.unpin/true-unpin-idle', 0)\n{textwrap.dedent(prelude)}\n"
            (directory / "idle/unpin-idle").write_text(script(f"{code}os.execve(idle, ['idle'], os.environ)"))
        for name in ("hosts", "hostname", "resolv.conf", "termination-log"):
            (directory / name).write_text(f"# {self.address}\n")
            (directory / name).chmod(0o666)
        mounts = [
            _special("proc", "/proc", "noexec", "nodev"),
            _special("tmpfs", "/dev", "mode=755", "size=65536k"),
            _special("devpts", "/dev/pts", "newinstance", "ptmxmode=0666", "mode=0620"),
            _special("mqueue", "/dev/mqueue"),
            _special("tmpfs", "/dev/shm", "mode=1777", "size=65536k"),
            _special("sysfs", "/sys", "ro"),
            _special("cgroup" if cgroups else "tmpfs", "/sys/fs/cgroup", "ro"),
            _bind(directory / "idle", "/.unpin"),
            _bind(directory / "termination-log", "/dev/termination-log", "rw"),
            *(_bind(directory / name, f"/etc/{name}", "rw") for name in ("hosts", "hostname", "resolv.conf")),
        ]
        mounts += [_bind(source, at) for at, source in (volumes or {}).items()]
        if image_volume:
            (source := directory / "containers" / self.id / "volumes" / self.id).mkdir(parents=True)
            mounts.append(_bind(source, image_volume, "rw"))
        if config:
            self.config = ConfigVolume(directory / "config", config)
            mounts.append(_bind(self.config.path, "/config"))
            mounts += [_bind((self.config.path / n).resolve(), at) for at, n in (sub_paths or {}).items()]
        capabilities = [] if restricted else DEFAULT_CAPABILITIES + [f"CAP_{n}" for n in more_capabilities]
        kinds = ["pid", "ipc", "uts", "mount"]
        spec = {
            "ociVersion": "1.0.2",
            "root": {"path": "rootfs", "readonly": read_only},
            "mounts": mounts,
            "process": {
                "args": ["/.unpin/unpin-idle"],
                "cwd": "/srv/app",
                "env": ["PATH=/usr/local/bin:/usr/bin:/bin", "GREETING=hello", f"POD_IP={self.address}"],
                "user": {"uid": 1000, "gid": 2000, "additionalGids": [3000]} if restricted else {},
                "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
                "noNewPrivileges": restricted,
                "rlimits": [{"type": "RLIMIT_NOFILE", "soft": 900, "hard": 1000}],
                "oomScoreAdj": 900,
            },
            "linux": {
                "cgroupsPath": f"/unpin-test-{self.id}",
                "resources": {"memory": {"limit": memory}} if memory else {},
                "namespaces": [{"type": kind} for kind in kinds],
                "maskedPaths": masked,
                "readonlyPaths": ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq"],
                "seccomp": NO_UNSHARE if restricted else None,
            },
        }
        (directory / "config.json").write_text(json.dumps(spec))
        boot = """
            mount -t overlay overlay -o "lowerdir=$1,upperdir=$PWD/fs,workdir=$PWD/work,volatile" rootfs
            ip link set lo up; ip link add eth0 type veth peer name other
            ip address add "$2/24" dev eth0; ip link set eth0 up; ip link set other up
            echo 80 > /proc/sys/net/ipv4/ip_unprivileged_port_start
            exec runc --root "$PWD/runc" run --pid-file pid "$3"
        """
        lower = ":".join(map(str, layers))
        with (directory / "output").open("w") as output:
            self.runtime = subprocess.Popen(
                ["unshare", "--mount", "--net", "sh", "-ec", boot, "-", lower, self.address, self.id],
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        while not self._started():
            assert self.runtime.poll() is None, self.output()
            time.sleep(0.01)

    def _started(self):
        if not (self.directory / "pid").exists():
            return False
        self.pid = int((self.directory / "pid").read_text())
        return os.readlink(f"/proc/{self.pid}/exe").endswith("unpin-idle") or "staying" in self.output()

    def cgroup(self, name):
        root, own = Path("/sys/fs/cgroup"), f"unpin-test-{self.id}/{name}"
        return next(path for path in (root / "memory" / own, root / own) if path.exists())

    def pids(self, slot):
        return self.cgroup(f"{slot}/cgroup.procs").read_text().split()

    def runc(self, verb, *arguments):
        return ["runc", "--root", self.directory / "runc", verb, self.id, *arguments]

    def leave_running(self, code):
        """Python that is started by kubectl exec, and ends with `stay()`."""
        command = self.runc("exec", "python", "-c", script(code))
        self._left.append(
            process := subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        )
        assert process.stdout.readline() == b"staying\n"

    def execute(self, shell, check=True):
        """As kubectl exec does."""
        command = self.runc("exec", "sh", "-ec", shell)
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def output(self):
        return (self.directory / "output").read_text()

    def remove(self):
        if self.runtime.poll() is None:
            subprocess.run(self.runc("kill", "KILL"), check=False)
            self.runtime.wait(30)
        while self._left:
            self._left.pop().communicate()
