"""The engine finds where an actor listens."""

import socket

import pytest

from tests.sandbox.actors import PORT, Actor

IN_A_CHILD = """
s = socket.create_server(('127.0.0.1', 5000))
child = subprocess.Popen(['sleep', '600'], pass_fds=[s.fileno()])
s.close()
six = socket.create_server(('::', 6000), family=socket.AF_INET6)
connected = socket.create_connection(('127.0.0.1', 5000))
0
"""


@pytest.mark.parametrize("slots", [1, 2])
async def test_it_finds_the_ports_of_the_actors_processes_and_no_others(
    engine, worker, outside, tmp_path, slots
):
    world = outside(pod := worker())
    alice = await Actor(engine, tmp_path, slots=slots).start(pod)
    await alice.ask(IN_A_CHILD)
    with world.socket(socket.SOCK_STREAM, pid=pod.pid) as sidecar:
        sidecar.bind(("", 7000))
        sidecar.listen()
        assert await engine.listeners(alice.run) == {("0.0.0.0", PORT), ("127.0.0.1", 5000), ("::", 6000)}
    await engine.kill(alice.run)
    with pytest.raises(OSError, match="has ended"):
        await engine.listeners(alice.run)
