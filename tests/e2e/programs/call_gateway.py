"""Call the gateway's Service from a pod. Each line of input is a JSON list, of a number, a function's name and
its arguments. The calls run side by side, and each prints a line when it ends. It needs aiohttp and h2."""

import asyncio
import json
import sys
from collections import Counter

import aiohttp
from h2 import events
from h2.connection import H2Connection

GATEWAY = "unpin-gateway.unpin-system.svc"
URL = f"http://{GATEWAY}"
load = {"counts": Counter(), "failures": [], "stop": False}
sockets = {}


async def post(host, path="/", headers=None):
    async with http.post(URL + path, headers={"Host": host} | (headers or {})) as response:
        retry_after = response.headers.get("Retry-After")
        return {"status": response.status, "text": await response.text(), "retry_after": retry_after}


async def get_by_http2(host, headers):
    reader, writer = await asyncio.open_connection(GATEWAY, 80)
    connection, seen = H2Connection(), []
    connection.initiate_connection()
    head = {":method": "GET", ":scheme": "http", ":authority": host, ":path": "/"} | headers
    connection.send_headers(1, list(head.items()), end_stream=True)
    while not any(isinstance(event, events.StreamEnded) for event in seen) and not reader.at_eof():
        writer.write(connection.data_to_send())
        seen += connection.receive_data(await reader.read(1 << 16))
    writer.close()
    [answer] = (dict(event.headers) for event in seen if isinstance(event, events.ResponseReceived))
    body = b"".join(event.data for event in seen if isinstance(event, events.DataReceived))
    return {"status": int(answer[b":status"]), "text": body.decode()}


async def stream(host, lines):
    """Sends each line only after the answer to the one before."""
    answered, answers = asyncio.Semaphore(), []

    async def body():
        for _ in range(lines):
            await answered.acquire()
            yield b"line\n"

    async with http.post(URL + "/stream", headers={"Host": host}, data=body()) as response:
        async for line in response.content:
            answers.append(int(line))
            answered.release()
    return answers


async def say(host):
    """Over a WebSocket that stays open."""
    if host not in sockets:
        sockets[host] = await http.ws_connect(URL + "/socket", headers={"Host": host})
    await sockets[host].send_str("count")
    return int(await sockets[host].receive_str())


async def hang_up(host):
    await sockets.pop(host).close()


async def start_load(hosts, clients):
    """Each client goes round its own actors, and knows what each must answer. Nothing is tried twice."""

    async def client(share):
        while True:
            for host in share:
                # Counts that differ would show a request that reached another actor.
                for _ in range(1 + hosts.index(host) % 3):
                    load["counts"][host] += 1
                    answer = await attempt(post, host)
                    if (answer.get("status"), answer.get("text")) != (200, str(load["counts"][host])):
                        load["failures"].append([host, load["counts"][host], answer])
                load["visits"][host] += 1
                if load["stop"]:
                    return

    load["visits"] = dict.fromkeys(hosts, 0)
    await asyncio.gather(*(client(hosts[first::clients]) for first in range(clients)))
    return await look_at_load()


async def look_at_load(stop=False):
    load["stop"] |= stop
    return {"visits": list(load["visits"].values()), "failures": load["failures"][:10]}


async def attempt(function, *arguments):
    try:
        return await function(*arguments)
    except Exception as error:
        return {"error": repr(error)}


async def main():
    global http

    async def run(number, name, *arguments):
        print(json.dumps([number, await attempt(globals()[name], *arguments)]), flush=True)

    connector = aiohttp.TCPConnector(limit=0, ttl_dns_cache=None)
    async with aiohttp.ClientSession(connector=connector) as http, asyncio.TaskGroup() as group:
        while line := await asyncio.to_thread(sys.stdin.readline):
            group.create_task(run(*json.loads(line)))


asyncio.run(main())
