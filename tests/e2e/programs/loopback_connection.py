"""A TCP connection over 127.0.0.1 to a helper in the same actor, as to Redis. After CRIU's bug report 457."""

import socket
import subprocess
import sys
import types

S = types.SimpleNamespace(n=0)

HELPER = """
import socket, sys
listener = socket.socket(fileno=int(sys.argv[1]))
while True:
    peer, count = listener.accept()[0], 0
    try:
        while peer.recv(1):
            count += 1
            peer.sendall(b"%d" % count)
    except OSError:
        pass
    peer.close()
"""


def setup():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        S.address, fd = listener.getsockname(), listener.fileno()
        S.helper = subprocess.Popen([sys.executable, "-c", HELPER, str(fd)], pass_fds=[fd])
    S.conn = socket.create_connection(S.address, timeout=5)


def check():
    S.n += 1
    S.conn.sendall(b"+")
    assert (answer := S.conn.recv(16)) == b"%d" % S.n, f"the session was lost: {answer}"
    return f"message {S.n} of one session"
