"""An actor that counts, and can answer slowly, in a stream, or over a WebSocket. It needs aiohttp."""

import asyncio
import itertools
import sys

from aiohttp import web

counts = itertools.count(1)
workers = []


async def count(request):
    await asyncio.sleep(float(request.query.get("after", 0)))
    return web.Response(text=str(next(counts)))


async def work(request):
    """Computes in a child, until the next call of `rest`."""
    workers.append(await asyncio.create_subprocess_exec(sys.executable, "-c", "while True: pass"))
    return await count(request)


async def rest(request):
    workers.pop().kill()
    return await count(request)


async def stream(request):
    """Answers each line of the request as it arrives."""
    response = web.StreamResponse()
    await response.prepare(request)
    async for _ in request.content:
        await response.write(b"%d\n" % next(counts))
    return response


async def socket(request):
    response = web.WebSocketResponse()
    await response.prepare(request)
    async for _ in response:
        await response.send_str(str(next(counts)))
    return response


application = web.Application()
application.add_routes([web.post("/", count), web.post("/stream", stream), web.get("/socket", socket)])
application.add_routes([web.post("/work", work), web.post("/rest", rest)])
web.run_app(application, port=8080, print=None)
