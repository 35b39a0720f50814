"""The rest of a cluster as one worker sees it: a network namespace at the other end of its eth0."""

import os
import socket
import subprocess
from contextlib import contextmanager

ADDRESS = "192.0.2.254"


@contextmanager
def network_of(pid):
    with open("/proc/thread-self/ns/net") as ours, open(f"/proc/{pid}/ns/net") as theirs:
        os.setns(theirs.fileno())
        try:
            yield
        finally:
            os.setns(ours.fileno())


def ip(pid, *commands):
    with network_of(pid):
        subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Outside:
    def __init__(self, pod):
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._holder.stdout.readline()
        self.pid, self._sockets = self._holder.pid, []
        ip(pod.pid, f"link set other netns {self.pid}", f"route add default via {ADDRESS} dev eth0 onlink")
        self.come_up()

    def come_up(self):
        ip(self.pid, f"address add {ADDRESS}/24 dev other", "link set other up")

    def fall_silent(self):
        ip(self.pid, "address flush dev other")

    def socket(self, kind=socket.SOCK_STREAM, pid=None):
        with network_of(pid or self.pid):
            self._sockets.append(made := socket.socket(type=kind))
        made.settimeout(10)
        return made

    def remove(self):
        for each in self._sockets:
            each.close()
        self._holder.communicate()
