"""Reads a worker's privileges from its idle process, and puts them on an actor."""

import ctypes
import errno
import os
import resource
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from unpin.sandbox.engine import LaunchFailed, WorkerRefused
from unpin.sandbox.linux import labels, namespaces, syscalls
from unpin.sandbox.linux.process import Process
from unpin.sandbox.linux.syscalls import call, leave_keyring

_PR_SET_KEEPCAPS, _PR_SET_SECCOMP, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS, _PR_CAP_AMBIENT = 8, 22, 24, 38, 47
_PR_SET_DUMPABLE, _CAP_SETGID, _CAP_SETUID = 4, 6, 7
_AMBIENT_RAISE, _SECCOMP_MODE_FILTER, _CAPABILITY_VERSION_3 = 2, 2, 0x20080522
_PTRACE_DETACH, _PTRACE_SEIZE, _PTRACE_INTERRUPT, _PTRACE_SECCOMP_GET_FILTER = 17, 0x4206, 0x4207, 0x420C
_WAIT_ALL = 0x40000000
_CAPABILITY_SETS = ("CapEff", "CapPrm", "CapInh", "CapBnd", "CapAmb")


def _seccomp_filters(process: Process, count: int, step_timeout: float) -> list[str]:
    """Read a process's seccomp programs with ptrace, the oldest first."""
    if not count:
        return []
    try:
        call("ptrace", _PTRACE_SEIZE, process.pid, 0, 0)
    except PermissionError:
        if process.status_now()["TracerPid"] == ["0"]:
            raise
        raise WorkerRefused("another process is tracing the worker's first process") from None
    call("ptrace", _PTRACE_INTERRUPT, process.pid, 0, 0)
    with syscalls.deadline(
        step_timeout, WorkerRefused("the worker's first process does not stop to be examined")
    ):
        status = os.waitpid(process.pid, _WAIT_ALL)[1]
    try:
        programs = []
        for index in range(count):
            length = call("ptrace", _PTRACE_SECCOMP_GET_FILTER, process.pid, index, 0)
            program = ctypes.create_string_buffer(8 * length)
            call("ptrace", _PTRACE_SECCOMP_GET_FILTER, process.pid, index, program)
            programs.append(program.raw.hex())
        return programs
    finally:
        call("ptrace", _PTRACE_DETACH, process.pid, 0, 0 if status >> 16 else os.WSTOPSIG(status))


@dataclass(frozen=True)
class Confinement:
    """What a process may do: its user, capabilities, seccomp filters, label and limits."""

    uid: int
    gid: int
    groups: list[int]
    capabilities: dict[str, int]
    no_new_privileges: bool
    filters: list[str]  # seccomp programs, in hex
    label: str
    limits: list[list[int]]  # soft and hard, by resource number
    umask: int
    oom_score: str

    @classmethod
    def of(cls, idle: Process, step_timeout: float) -> Self:
        """Read the confinement of a worker's idle process.

        A process can only lessen its privileges, unless it makes a user namespace. Then this raises
        ForeignNamespace.
        """
        status = idle.status_now()
        confinement = cls._read(idle, status, step_timeout)
        namespaces.check_user(idle)
        # A tenant's filter could fake the calls that drop privileges. It can add one only under
        # no_new_privs, and then the filters are loaded last.
        if idle.status_now()["NoNewPrivs"] != status["NoNewPrivs"]:
            raise WorkerRefused("the worker's first process changed its privileges while they were read")
        return confinement

    @classmethod
    def _read(cls, idle: Process, status: dict[str, list[str]], step_timeout: float) -> Self:
        filters = int(status.get("Seccomp_filters", status["Seccomp"])[0])
        return cls(
            uid=int(status["Uid"][0]),
            gid=int(status["Gid"][0]),
            groups=[int(group) for group in status["Groups"]],
            capabilities={name: int(status[name][0], 16) for name in _CAPABILITY_SETS},
            no_new_privileges=status["NoNewPrivs"] == ["1"],
            filters=_seccomp_filters(idle, filters, step_timeout),
            label=labels.label_of(idle),
            limits=[
                [
                    resource.RLIM_INFINITY if word == "unlimited" else int(word)
                    for word in line[26:].split()[:2]
                ]
                for line in idle.lines("limits")[1:]
            ],
            umask=int(status["Umask"][0], 8),
            oom_score=idle.lines("oom_score_adj")[0],
        )

    def excess_over(self, worker: "Confinement") -> list[str]:
        """List what a process that was confined like this may do, and that worker may not."""
        checks = {
            "another user": (self.uid, self.gid) != (worker.uid, worker.gid),
            "more groups": not set(self.groups) <= {*worker.groups, worker.gid},
            "more capabilities": any(
                self.capabilities[n] & ~worker.capabilities[n] for n in _CAPABILITY_SETS
            ),
            "privilege escalation": worker.no_new_privileges and not self.no_new_privileges,
            "no seccomp filter": bool(worker.filters) and not self.filters,
        }
        return [name for name, exceeds in checks.items() if exceeds]

    def check_privileges(self, process: Process) -> None:
        """Refuse a restored process if any of its threads has more privilege than this allows.

        CRIU asks a process for its credentials from inside, where a tenant can forge the answer.
        """
        for thread in [] if process.is_zombie() else process.threads():
            status = process.status if thread.name == str(process.pid) else process.status_now(thread.name)
            if excess := self._beyond_reach(status):
                raise LaunchFailed(f"the snapshot has more privilege than this worker: {', '.join(excess)}")

    def _beyond_reach(self, status: dict[str, list[str]]) -> list[str]:
        """List what a thread has that one confined like this could not have gained, even by a set-uid program."""
        own, fixed = self.capabilities, self.no_new_privileges
        any_set = own["CapPrm"] | own["CapInh"] | own["CapBnd"]
        usable = own["CapPrm"] if fixed else any_set
        ceilings = dict.fromkeys(_CAPABILITY_SETS, usable) | {"CapInh": any_set, "CapBnd": own["CapBnd"]}
        users, groups = set(map(int, status["Uid"])), set(map(int, status["Gid"] + status["Groups"]))
        checks = {
            "another user": fixed and not usable >> _CAP_SETUID & 1 and users != {self.uid},
            "more groups": fixed and not usable >> _CAP_SETGID & 1 and not groups <= {self.gid, *self.groups},
            "more capabilities": any(int(status[name][0], 16) & ~most for name, most in ceilings.items()),
            "privilege escalation": fixed and status["NoNewPrivs"] != ["1"],
        }
        return [name for name, exceeds in checks.items() if exceeds]

    def check_label(self, process: Process) -> None:
        """Refuse a process that its security label confines less than this one would."""
        # A zombie runs nothing, and CRIU leaves it with its own label.
        if self.label and not process.is_zombie():
            found = labels.label_of(process)
            if not labels.confines_as(found, self.label):
                raise LaunchFailed(f"the actor has security label {found!r}, not its worker's {self.label!r}")

    def with_filter(self, program: bytes) -> Self:
        """Return this confinement with one more seccomp program, which is loaded before the worker's own."""
        return replace(self, filters=[program.hex(), *self.filters]) if program else self

    def prepare(self) -> Callable[[], None]:
        """Begin to confine this process, with the steps that need the agent's /proc.

        The function that is returned gives up all other privileges, and only exec should follow it.
        """
        Path("/proc/self/oom_score_adj").write_text(self.oom_score)
        take_label = labels.prepare_to_take(self.label)
        leave_keyring()

        def confine() -> None:
            self._drop_privileges()
            take_label()

        return confine

    def _drop_privileges(self) -> None:
        os.umask(self.umask)
        for which, (soft, hard) in enumerate(self.limits):
            ceiling = resource.getrlimit(which)[1]
            try:
                resource.setrlimit(which, (soft, hard))
            except ValueError:  # the agent may not raise its own: less than the worker has is safe
                resource.setrlimit(which, (min(soft % 2**64, ceiling), ceiling))
        for capability in range(64):
            if not self.capabilities["CapBnd"] >> capability & 1:
                try:
                    call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
                except OSError as error:
                    if error.errno != errno.EINVAL:  # beyond the kernel's last
                        raise
        if self.no_new_privileges:
            call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        else:
            self._load_filters()  # needs CAP_SYS_ADMIN then
        call("prctl", _PR_SET_KEEPCAPS, 1, 0, 0, 0)
        os.setgroups(self.groups)
        os.setresgid(self.gid, self.gid, self.gid)
        os.setresuid(self.uid, self.uid, self.uid)
        call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)  # until exec, it still has the agent's descriptors
        words = [
            self.capabilities[n] >> shift & 0xFFFFFFFF for shift in (0, 32) for n in _CAPABILITY_SETS[:3]
        ]
        call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), struct.pack("6I", *words))
        for capability in range(64):
            if self.capabilities["CapAmb"] >> capability & 1:
                call("prctl", _PR_CAP_AMBIENT, _AMBIENT_RAISE, capability, 0, 0)
        if self.no_new_privileges:
            self._load_filters()

    def _load_filters(self) -> None:
        for code in map(bytes.fromhex, self.filters):
            program = ctypes.create_string_buffer(code, len(code))
            header = struct.pack("HP", len(code) // 8, ctypes.addressof(program))
            call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, header, 0, 0)

    def cap_limits(self, process: Process) -> None:
        """Bring a restored process's resource limits, which are from another node, within these."""
        for which, line in enumerate(process.lines("limits")[1 : len(self.limits) + 1]):
            ceiling = self.limits[which][1]
            soft, hard = (2**64 if word == "unlimited" else int(word) for word in line[26:].split()[:2])
            if ceiling != resource.RLIM_INFINITY and hard > ceiling:
                resource.prlimit(process.pid, which, (min(soft, ceiling), ceiling))
