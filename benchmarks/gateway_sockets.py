"""Both ends of many WebSockets, each in a pod. With an argument it is the actor, and otherwise its caller."""

import asyncio
import resource
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from aiohttp import web

AT_ONCE = 50


class Caller:
    def __init__(self, http):
        self._http, self._sockets = http, []

    async def open(self, url, host, count):
        while len(self._sockets) < count:
            opening = (self._http.ws_connect(url, headers={"Host": host}) for _ in range(AT_ONCE))
            self._sockets += await asyncio.gather(*opening)

    async def talk(self):
        """Send a message on each socket, and return how many of them echo their own."""
        for number, socket in enumerate(self._sockets):
            await socket.send_str(str(number))
        return sum([await each.receive_str() == str(number) for number, each in enumerate(self._sockets)])

    async def get(self, url, host):
        async with self._http.get(url, headers={"Host": host}) as response:
            return await response.text()


@asynccontextmanager
async def service():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True) as http:
        yield Caller(http)


async def echo(request):
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for message in socket:
        await socket.send_str(message.data)
    return socket


async def resident_bytes(_):
    pages = int((await asyncio.to_thread(Path("/proc/self/statm").read_text)).split()[1])
    return web.Response(text=str(pages * resource.getpagesize()))


resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
if sys.argv[1:]:
    application = web.Application()
    application.add_routes([web.get("/", echo), web.get("/resident", resident_bytes)])
    web.run_app(application, port=8080, print=None)
