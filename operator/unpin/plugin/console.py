"""Implements `logs` and `exec`, through the operator's console. See unpin.api.console.

It uses neither asyncio, aiohttp nor the models, whose imports take twice as long as all of `kubectl exec`.
"""

import json
import os
import select
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any
from urllib.parse import quote

from unpin.api import console_wire, names
from unpin.api.console_wire import CHUNK_BYTES, Channel
from unpin.plugin import terminal
from unpin.plugin.errors import Failure, Refusal, explain_denial
from unpin.plugin.kubectl import Kubectl
from unpin.plugin.output import warn
from unpin.plugin.proxy_client import WebSocket, call


class Console:
    def __init__(self, proxy: str, namespace: str) -> None:
        self.proxy = proxy
        self.namespace = namespace

    def logs(self, actor: str, follow: bool, tail: int) -> int:
        asked = {"follow": follow} | ({"tail": tail} if tail >= 0 else {})
        self._session({"actor": actor, "worker": _worker_of(self._read(actor)), "logs": asked})
        if follow:
            warn(f"The log ends here: {actor} has been paused or moved, or has ended.")
        return 0

    def execute(self, actor: str, command: Sequence[str], stdin: bool, tty: bool, wake: bool) -> int:
        if tty and not (stdin and terminal.has_input()):
            warn("warning: no terminal is used, as -t needs -i and a terminal for its input")
            tty = False
        if any(word.encode(errors="replace").decode() != word for word in command):
            raise Failure("the command is not valid UTF-8")
        body = self._read(actor)
        # With no worker, the session counts as a request to the actor.
        place = {} if wake and body["spec"].get("state") == "Auto" else {"worker": _worker_of(body)}
        asked = {"command": command, "stdin": stdin, "tty": tty}
        return self._session({"actor": actor, "exec": asked} | place, stdin, tty)

    def _collection(self, api_version: str, plural: str) -> str:
        return f"/apis/{api_version}/namespaces/{_segment(self.namespace)}/{plural}"

    def _read(self, actor: str) -> dict[str, Any]:
        return call(
            self.proxy, "GET", f"{self._collection(names.API_VERSION, 'pausedactors')}/{_segment(actor)}"
        )

    def _session(self, session: dict[str, Any], stdin: bool = False, tty: bool = False) -> int:
        """Run one session to its end, and return its exit status."""
        name, headers = console_wire.new_ticket(self.namespace)
        ticket = {"apiVersion": console_wire.API_VERSION, "kind": "ConsoleTicket", "metadata": {"name": name}}
        try:
            tickets = self._collection(console_wire.API_VERSION, "consoletickets")
            call(self.proxy, "POST", tickets, ticket | {"spec": {"session": session}})
        except Refusal as refusal:
            raise explain_denial(refusal) from None
        with WebSocket(self.proxy, console_wire.PROXY_PATH + console_wire.SESSION_PATH, headers) as socket:
            end = _exchange(socket, stdin, tty)
        if end.get("error"):
            raise Failure(end["error"])
        return int(end["status"])


def connect(kubectl: Kubectl, namespace: str, wait_for_proxy: Callable[[], str]) -> Console:
    namespace = namespace or kubectl.default_namespace()
    kubectl.log_in()
    return Console(wait_for_proxy(), namespace)


def _segment(name: str) -> str:
    if name in ("", ".", "..") or "/" in name:
        raise Failure(f"{name!r} is not a valid name")
    return quote(os.fsencode(name), safe="")


def _worker_of(actor: dict[str, Any]) -> str:
    name, status = actor["metadata"]["name"], actor.get("status", {})
    if not status.get("worker"):
        wake = "exec --wake resumes it. " if actor["spec"].get("state") == "Auto" else ""
        phase = status.get("phase", "Pending")
        raise Failure(f"{name} is {phase}, and has no process. {wake}See: kubectl unpin why {name}")
    return str(status["worker"])


def _exchange(socket: WebSocket, stdin: bool, tty: bool) -> dict[str, Any]:
    """Pass input and output over the socket until the session ends, and return its End."""
    sinks: dict[int, terminal.Sink] = {
        Channel.STDOUT: terminal.Sink(1, raw=tty),
        Channel.STDERR: terminal.Sink(2, raw=tty),
    }
    with ExitStack() as stack:
        resizes = [stack.enter_context(terminal.taken_over())] if tty else []
        while True:
            for message in filter(None, socket.messages()):
                if message[0] == Channel.END:
                    return dict(json.loads(message[1:]))
                if sink := sinks.get(message[0]):
                    sink.write(message[1:])
            if socket.is_closed:
                raise Failure("the connection was lost: the operator or the agent may have restarted")
            # Input is read only as fast as it is sent.
            sources = [socket.fileno(), *resizes, *([0] if stdin and not socket.is_sending else [])]
            ready, _, _ = select.select(sources, [socket.fileno()] if socket.is_sending else [], [])
            if resizes and resizes[0] in ready:
                os.read(resizes[0], 64)
                columns, rows = os.get_terminal_size(0)
                socket.send(Channel.RESIZE.frame(json.dumps({"rows": rows, "columns": columns}).encode()))
            if 0 in ready:
                content = terminal.read_input(CHUNK_BYTES)
                stdin = bool(content)
                socket.send(Channel.STDIN.frame(content))
            socket.exchange()
