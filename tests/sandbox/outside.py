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

    def socket(self, kind=socket.SOCK_STREAM, pid=None, family=socket.AF_INET):
        with network_of(pid or self.pid):
            self._sockets.append(made := socket.socket(family, kind))
        made.settimeout(10)
        return made

    def remove(self):
        for each in self._sockets:
            each.close()
        self._holder.communicate()


def greets(*ports):
    """Statements with which an actor tells each caller at these ports its name and the port."""
    program = (
        "import select, socket\n"
        f"servers = [socket.create_server(('', p), family=socket.AF_INET6, dualstack_ipv6=True) for p in {ports}]\n"
        "print(flush=True)\n"
        "while True:\n"
        "    with (server := select.select(servers, [], [])[0][0]).accept()[0] as caller:\n"
        "        caller.send(f'{socket.gethostname()}:{server.getsockname()[1]}'.encode())"
    )
    return f"greeter = subprocess.Popen(['python', '-c', {program!r}], stdout=-1)\ngreeter.stdout.readline()"


def greeting(connection, host, port):
    try:
        connection.connect((host, port))
    except ConnectionRefusedError:
        return "refused"
    return connection.recv(99).decode()
