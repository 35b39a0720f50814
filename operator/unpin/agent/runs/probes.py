"""One try of a probe. Its target is untrusted, so time and bytes are bounded."""

import asyncio
import os
import re
import ssl
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

from unpin.agent.runs.container import Container, Exec, HttpGet, Probe
from unpin.sandbox.engine import Engine, Run, SandboxError

_STATUS_LINE = re.compile(rb"HTTP/1\.[01] (\d{3})")
_READ_LIMIT = 16 * 1024
_MAX_INTERIM_LINES = 50  # 1xx answers and their headers come before the status
_LINGER_SECONDS = 0.02

# As for the kubelet, an actor's certificate is not checked.
_ANY_CERTIFICATE = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_ANY_CERTIFICATE.check_hostname = False
_ANY_CERTIFICATE.verify_mode = ssl.CERT_NONE


@dataclass(frozen=True)
class Prober:
    engine: Engine
    run: Run
    container: Container

    async def failure(self, probe: Probe) -> str:
        """Run a probe once. Return why it failed, or "" if it passed."""
        action = probe.action
        try:
            if isinstance(action, Exec):
                result = await self.engine.execute(self.run, action.command, probe.timeout_seconds)
                if result.status == 0:
                    return ""
                return f"the command exited with {result.status}: {result.output.strip()[:200]}".rstrip(": ")
            port = self.container.port_number(action.port)
            async with asyncio.timeout(probe.timeout_seconds):
                if isinstance(action, HttpGet):
                    return await self._get(action, port)
                (await self.engine.connect(self.run, port)).close()
                return ""
        except TimeoutError:
            return f"no answer in {probe.timeout_seconds:g} s"
        except ConnectionError as error:
            return os.strerror(error.errno) if error.errno else "the connection was closed"
        except (OSError, SandboxError) as error:
            return str(error) or type(error).__name__

    async def _get(self, action: HttpGet, port: int) -> str:
        # This does not use aiohttp, which gives the status only after it has parsed every header. It fails an
        # actor whose headers are slow, malformed or over 8 KiB long, all of which pass here. It also needs a
        # connector built on its internals to take a socket from the actor's network namespace, and then a
        # probe of a server on loopback took 0.86 ms of processor time in place of 0.69 ms (aiohttp 3.14).
        secure = action.scheme == "HTTPS"
        reader, writer = await asyncio.open_connection(
            sock=await self.engine.connect(self.run, port),
            ssl=_ANY_CERTIFICATE if secure else None,
            server_hostname="" if secure else None,
            limit=_READ_LIMIT,
        )
        try:
            writer.write(_request(action, port))
            status = await _status(reader)
        finally:
            # Closing on unread bytes resets the connection, which most servers log as an error.
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, _hang_up, writer)
        if status is None:
            return "the answer is not HTTP"
        return "" if 200 <= status < 400 else f"HTTP status {status}"


def _hang_up(writer: asyncio.StreamWriter) -> None:
    writer.transport.abort()


def _request(action: HttpGet, port: int) -> bytes:
    path = quote("/" + action.path.removeprefix("/"), safe="/?%&=:@!$'()*+,;")
    defaults = {"host": f"localhost:{port}", "user-agent": "kube-probe/unpin", "accept": "*/*"}
    given = {header.name.lower() for header in action.http_headers}
    lines = [
        f"GET {path} HTTP/1.1",
        *(f"{name.title()}: {value}" for name, value in defaults.items() if name not in given),
        *(f"{header.name}: {header.value}" for header in action.http_headers),
        "Connection: close",
    ]
    return ("\r\n".join(lines) + "\r\n\r\n").encode()


async def _status(reader: asyncio.StreamReader) -> int | None:
    """Read up to the final status line and return its code, or None if the answer is not HTTP."""
    with suppress(asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        for _ in range(_MAX_INTERIM_LINES):
            match = _STATUS_LINE.match(await reader.readuntil(b"\n"))
            if match and (status := int(match[1])) >= 200:
                return status
    return None
