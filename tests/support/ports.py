"""Ports for servers that a test is about to start."""

import socket


def unused_port(host: str = "127.0.0.1") -> int:
    """Return a port on which nothing listens, and which the kernel will give to nobody else for a minute."""
    # The end that closes first stays in TIME_WAIT, which only a server that asks for this very port overrides.
    with socket.create_server((host, 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]
