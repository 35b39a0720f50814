"""The nodes' processes and disks. `hack/cluster exec` does not use the network, so a cut link hides nothing."""

import os
import select
import subprocess
import threading
from contextlib import suppress

from tests.e2e.harness.kube import ROOT, SYSTEM
from tests.soak import census

_END = b"end-of-answer\n"
_PATIENCE = 20
_DATA = "/var/lib/unpin"
_WIPED = "/var/lib/unpin-disk/wiped"


class Node:
    def __init__(self, name, namespace):
        self.name = name
        self._namespace = namespace
        self._logs = f"/var/log/soak-{namespace}"
        self._exec = [ROOT / "hack/cluster", "exec", name]
        self._shell = None
        self._lock = threading.Lock()

    def ask(self, script):
        """Through a shell that stays open, since entering the node costs more than most questions."""
        with self._lock:
            if self._shell and self._shell.poll() is not None:  # it ended with the node
                self.close()
            self._shell = self._shell or subprocess.Popen(
                [*self._exec, "sh"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
            try:
                self._shell.stdin.write(f"({script}) </dev/null; echo {_END.decode()}".encode())
                return self._read()
            except OSError:
                self.close()
                raise

    def _read(self):
        text, output = b"", self._shell.stdout
        while not text.endswith(_END):
            if not (
                select.select([output], [], [], _PATIENCE)[0] and (more := os.read(output.fileno(), 65536))
            ):
                raise ConnectionError(f"{self.name} does not answer")
            text += more
        return text.removesuffix(_END).decode(errors="replace")

    def close(self):
        # It is not killed: a node cannot stop while a process in it has lost its parent outside.
        if shell := self._shell:
            self._shell = None
            shell.stdin.close()
            shell.stdout.close()
            with suppress(subprocess.TimeoutExpired):
                shell.wait(1)

    def processes(self):
        return set(census.parse(self.name, self.ask(census.command(tag_of(self._namespace)))))

    def paths(self):
        """The runs and copies of the run's namespaces, whole or not, and the trash, whose names tell no owner."""
        own = f"{self._namespace}[.-]*"
        copies = f"store/copies/{own}"
        patterns = f"*/{own}", f"store/*/{own}", f"{copies}/files", f"{copies}/cached", "store/trash/*"
        listing = self.ask(f"ls -d {' '.join(f'{_DATA}/{each}' for each in patterns)}")
        return {(self.name, path) for path in listing.split()}

    def wiped_paths(self):
        """The copies that `hack/cluster disk NODE wipe` has destroyed since they were last forgotten."""
        return {(self.name, path) for path in self.ask(f"cat {_WIPED}").split()}

    def forget_wiped(self):
        self.ask(f"rm -f {_WIPED}")

    def signal_container(self, pod, signal):
        """Whether a container of the pod ran, and got the signal."""
        container = pod.status.get("containerStatuses", [{}])[0].get("containerID", "").partition("://")[2]
        # Not through runc, which freezes the container meanwhile: a node that stopped then would hang.
        pids = f"$(grep -ls {container} /proc/[0-9]*/cgroup | cut -d/ -f3)"
        return bool(container and self.ask(f"pids={pids}; kill -s {signal} $pids; echo $pids").strip())

    def keep_logs(self):
        """A hard link goes on growing with a pod's log, and outlives the pod."""
        pods = f"/var/log/pods/{SYSTEM}_* /var/log/pods/{self._namespace}_*"
        self.ask(f"mkdir -p {self._logs}; cp -alf {pods} /var/log/kubelet.log {self._logs}")

    def save_logs(self, directory):
        self.keep_logs()
        directory.mkdir(parents=True, exist_ok=True)
        options = {"capture_output": True, "timeout": 60, "start_new_session": True}
        # tar ends with 1 if a log grows while it is read.
        archive = subprocess.run([*self._exec, "tar", "-cC", self._logs, "."], **options).stdout
        subprocess.run(["tar", "-xC", directory], input=archive, check=True, **options)

    def drop_logs(self):
        self.ask(f"rm -rf {self._logs}")


def tag_of(namespace):
    """A process's name has room for 15 characters."""
    return namespace[-6:]
