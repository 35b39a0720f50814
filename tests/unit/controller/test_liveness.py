"""The operator's /healthz, as Kopf serves it."""

import asyncio
import errno
import socket
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import aiohttp
import kopf
import pytest
from kopf._core.engines.probing import health_reporter  # noqa: TID251 (it has no public name)

from tests.support.ports import unused_port
from unpin.controller import handlers, replica
from unpin.core.cluster.objects import Kind
from unpin.core.settings import Settings


@pytest.mark.parametrize("stalled", [None, *Kind])
async def test_liveness_fails_while_any_kind_has_not_been_listed_for_too_long(stalled, monkeypatch):
    operator = replica.Operator(Mock(), "one", Settings(), Path("idle"), write_rate=100)
    monkeypatch.setattr(operator.context.mirror, "resync", AsyncMock())
    for kind in Kind:
        await operator._list(kind)
    monkeypatch.setattr(replica, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 700))
    for kind in set(Kind) - {stalled}:
        await operator._list(kind)

    url, listening = f"http://127.0.0.1:{unused_port()}/healthz", asyncio.Event()
    serving = health_reporter(
        url,
        memo=kopf.Memo(operator=operator),
        indices={},
        registry=handlers.REGISTRY,
        settings=kopf.OperatorSettings(),
        ready_flag=listening,
    )
    async with asyncio.TaskGroup() as group, aiohttp.ClientSession() as http:
        server = group.create_task(serving)
        await listening.wait()
        async with http.get(url) as response:
            status = response.status
        server.cancel()
    assert status == (500 if stalled else 200)


@pytest.mark.parametrize("kernel_has_ipv6", [True, False])
async def test_liveness_answers_on_every_address_family_that_the_kernel_has(kernel_has_ipv6, monkeypatch):
    if kernel_has_ipv6 and not socket.has_dualstack_ipv6():
        pytest.skip("this machine has no IPv6")
    if not kernel_has_ipv6:
        monkeypatch.setattr(socket, "socket", SocketWithoutIPv6)
    port, listening = unused_port(), asyncio.Event()
    serving = health_reporter(
        replica.liveness_endpoint(port),
        memo=kopf.Memo(),
        indices={},
        registry=kopf.OperatorRegistry(),
        settings=kopf.OperatorSettings(),
        ready_flag=listening,
    )
    async with asyncio.TaskGroup() as group, aiohttp.ClientSession() as http:
        server = group.create_task(serving)
        await listening.wait()
        for host in ["127.0.0.1", "[::1]"] if kernel_has_ipv6 else ["127.0.0.1"]:
            async with http.get(f"http://{host}:{port}/healthz") as response:
                assert response.status == 200
        server.cancel()


class SocketWithoutIPv6(socket.socket):
    """As under the boot option ipv6.disable=1."""

    def __init__(self, family=-1, *arguments, **options):
        if family == socket.AF_INET6:
            raise OSError(errno.EAFNOSUPPORT, "Address family not supported by protocol")
        super().__init__(family, *arguments, **options)
