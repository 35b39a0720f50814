"""A real gateway on loopback, between real sockets. Only the API server is a fake."""

import asyncio
import hashlib
import json
import socket
from base64 import b64encode
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime

import aiohttp
from aiohttp import web
from yarl import URL

from tests.support.ports import unused_port
from unpin import pki
from unpin.gateway.main import Gateway
from unpin.gateway.settings import Settings
from unpin.gateway.view import View
from unpin.kube.errors import Expired, NotFound, Unavailable

# Any address in 127/8 is loopback, so each pod can have its own.
GATEWAY, WORKER, CLIENT, STRANGER = "127.0.0.1", "127.0.0.2", "127.0.0.3", "127.0.0.4"
OPERATOR, AGENT = "127.0.0.8", "127.0.0.9"
SECRETS = pki.renew({}, datetime.now(UTC))
NOW = "2030-01-01T00:00:00Z"


async def until(look):
    async with asyncio.timeout(5):
        while not (seen := look()):  # noqa: ASYNC110
            await asyncio.sleep(0.005)
    return seen


def declared(ports):
    return [port if isinstance(port, dict) else {"containerPort": port} for port in ports]


def reason_of(response):
    return response.status, json.loads(response.body)["reason"]


async def echo_socket(request):
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for message in socket:
        await socket.send_str(message.data)
    return socket


class FakeKube:
    def __init__(self):
        self.lag = False  # watches deliver nothing
        self.cut_off = False  # nothing answers
        self.oldest = 0  # watches from before this version have expired
        self.reads = 0
        self._objects = {}
        self._log = []

    def put(self, kind, namespace, name, body, **metadata):
        metadata = {"uid": f"uid-{name}", "creationTimestamp": NOW, "generation": 1} | metadata
        body = body | {"metadata": metadata | {"namespace": namespace, "name": name}}
        self._objects[kind, namespace, name] = self._record(kind, "MODIFIED", body)

    def delete(self, kind, namespace, name):
        self._record(kind, "DELETED", self._objects.pop((kind, namespace, name)))

    def _record(self, kind, type_, body):
        body = body | {"metadata": body["metadata"] | {"resourceVersion": str(len(self._log) + 1)}}
        self._log.append((kind, type_, body))
        return body

    def forget_history(self):
        self.oldest = len(self._log)

    async def version(self, kind, namespace):
        if self.cut_off:
            raise Unavailable("cut off")
        return len(self._log)

    async def get(self, kind, namespace, name):
        await self.version(kind, namespace)
        if kind == "Secret":
            return {"data": {key: b64encode(value) for key, value in SECRETS[name].items()}}
        self.reads += 1
        if (kind, namespace, name) not in self._objects:
            raise NotFound(name)
        return self._objects[kind, namespace, name]

    async def pages(self, kind):
        version = await self.version(kind, "")
        yield [body for key, body in self._objects.items() if key[0] == kind], version

    async def watch(self, kind, since, seconds):
        end = asyncio.get_running_loop().time() + seconds
        while self.lag or self.cut_off or asyncio.get_running_loop().time() < end:
            if not (self.lag or self.cut_off):
                if since < self.oldest:
                    raise Expired("too old")
                news, since = self._log[since:], len(self._log)
                for each, type_, body in news:
                    if each == kind:
                        yield type_, body
            await asyncio.sleep(0.002)


class Backend:
    """An actor's process."""

    def __init__(self):
        self.requests = []
        self.port = 0
        self.handler = self.echo

    async def echo(self, request):
        return web.Response(body=await request.read())

    async def start(self, port=0, host=WORKER):
        async def handle(request):
            self.requests.append(request)
            return await self.handler(request)

        application = web.Application(client_max_size=1 << 26)
        application.router.add_route("*", "/{tail:.*}", handle)
        self._runner = web.AppRunner(application, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, host, port).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def stop(self):
        await self._runner.cleanup()


class Rig(AsyncExitStack):
    async def start(self, trust_for=5.0, **settings):
        self.kube, self.stopping = FakeKube(), asyncio.Event()
        self.backend = await self.new_backend()
        self.worker(self.backend.port)
        self.program("operator", OPERATOR)
        self.pod("home", "client", CLIENT)
        self.pod("abroad", "stranger", STRANGER)
        self.pool()
        self.actor("Running")
        listener = socket.create_server((GATEWAY, 0))
        self.port = listener.getsockname()[1]
        self.report_port, self.health_port = unused_port(), unused_port()
        settings = Settings(**{"hold_timeout": 5, "shutdown_delay": 0.2, "new_pod_timeout": 0.3} | settings)
        self.gateway = Gateway(self.kube, View(self.kube, trust_for), listener, settings)
        self.task = asyncio.create_task(
            self.gateway.serve(GATEWAY, self.report_port, self.health_port, self.stopping)
        )
        self.push_async_callback(self._stop)
        self.url = f"http://{GATEWAY}:{self.port}"
        self.http = self.session(CLIENT)
        await until(lambda: self.gateway.view.fresh)
        return self

    async def _stop(self):
        self.task.cancel()
        with suppress(asyncio.CancelledError):
            await self.task

    async def new_backend(self, port=0, host=WORKER):
        backend = await Backend().start(port, host)
        self.push_async_callback(backend.stop)
        return backend

    async def raw_backend(self, handle, **options):
        """Put a bare TCP server in alice's place."""
        server = await asyncio.start_server(handle, WORKER, 0)
        self.callback(server.close)
        await self.seen("Running", port=server.sockets[0].getsockname()[1], **options)

    def session(self, source):
        connector = aiohttp.TCPConnector(local_addr=(source, 0))
        session = aiohttp.ClientSession(connector=connector, headers={"Host": "alice.home"})
        self.push_async_callback(session.close)
        return session

    def pod(self, namespace, name, address, phase="Running", host_network=False, ports=(), **metadata):
        ready = {"type": "Ready", "status": "True"}
        containers = [{"name": "actor", "ports": list(ports)}]
        body = {
            "spec": {"hostNetwork": host_network, "nodeName": "x", "containers": containers},
            "status": {"phase": phase, "podIPs": [{"ip": address}], "conditions": [ready]},
        }
        self.kube.put("Pod", namespace, name, body, **metadata)

    def worker(self, *ports, slots=1):
        labels = {"unpin.dev/role": "worker", "unpin.dev/slots": str(slots)}
        self.pod("home", "worker", WORKER, ports=declared(ports), labels=labels)

    def program(self, component, address, health_port=8080):
        labels = {"app.kubernetes.io/component": component}
        ports = [{"name": "health", "containerPort": health_port}]
        self.pod("unpin-system", component, address, ports=ports, labels=labels)

    def pool(self, *allow_from, serve_running=False, silent_for=None, ports=(), old_ports=()):
        spec = {
            "gateway": {"allowFrom": allow_from, "serveRunning": serve_running},
            "idleWhen": {"streamsSilentFor": silent_for},
            "template": {"spec": {"containers": [{"ports": declared(ports)}]}},
        }
        status = {"revisions": [{"runtime": {"container": {"ports": declared(old_ports)}}}]}
        self.kube.put("WorkerPool", "home", "pool", {"spec": spec, "status": status})

    def actor(
        self,
        phase,
        reason=None,
        *,
        name="alice",
        state="Auto",
        run=1,
        attempt=0,
        port=None,
        host=WORKER,
        slot=0,
        token=None,
    ):
        reason = reason or phase
        ready = {"type": "Ready", "status": str(reason == "Running"), "lastTransitionTime": NOW}
        ready |= {"reason": reason, "message": f"Because of {reason}."}
        status = {"phase": phase, "observedGeneration": 1, "conditions": [ready]}
        if phase in ("Running", "Pausing"):
            place = dict.fromkeys(("node", "nodeUid", "disk", "revision"), "x") | {"since": NOW}
            place |= {"worker": "worker", "workerUid": "uid-worker", "number": run, "pauseAttempt": attempt}
            status |= {"run": place | {"slot": slot}, "address": f"{host}:{port or self.backend.port}"}
        digest = token and hashlib.sha256(token.encode()).hexdigest()
        spec = {"pool": "pool", "state": state, "tokenSha256": digest}
        self.kube.put("PausedActor", "home", name, {"spec": spec, "status": status})

    async def seen(self, *arguments, **options):
        """Change an actor, and wait until the gateway knows."""
        self.actor(*arguments, **options)
        version = await self.kube.version("", "")
        await until(lambda: self.gateway.view.actors.version >= version)
        await asyncio.sleep(0.01)  # and the other watches

    def call(self, method="POST", *, http=None, host="alice.home", path="", **options):
        """A task that gives the response, with its body as `.body`."""

        async def call():
            headers = {"Host": host} | options.pop("headers", {})
            url = URL(self.url + path, encoded=True)
            async with (http or self.http).request(method, url, headers=headers, **options) as response:
                response.body = await response.read()
                return response

        return asyncio.create_task(call())

    async def connect(self, data=b""):
        reader, writer = await asyncio.open_connection(GATEWAY, self.port, local_addr=(CLIENT, 0))
        self.callback(writer.close)
        writer.write(data)
        return reader, writer

    def cut_off(self):
        """Take the API server away, and let the view grow stale without waiting for that."""
        self.kube.cut_off, self.gateway.view.actors._trust_for = True, 0.0

    async def reconnect(self):
        self.kube.cut_off, self.gateway.view.actors._trust_for = False, 5.0
        await until(lambda: self.gateway.view.fresh)

    def traffic(self, name="alice"):
        return next((each for each in self.gateway.tracker.report().actors if each.actor == name), None)

    async def held(self, count):
        await until(lambda: self.gateway.tracker.held == count)
