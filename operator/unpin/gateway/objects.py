"""Cuts actors, pools and pods down to what routing needs."""

from contextlib import suppress
from dataclasses import dataclass
from sys import intern

import msgspec

from unpin.api import names
from unpin.api.actor import ActorPhase, PausedActor, WantedState
from unpin.api.model import Json, seconds
from unpin.api.ports import MAX_PORTS, shared_port
from unpin.api.reasons import Reason


@dataclass(frozen=True, slots=True)
class Route:
    """The worker and the address at which one run of an actor serves."""

    run: int
    node: str
    worker: str
    worker_uid: str
    slot: int
    host: str
    port: int


@dataclass(frozen=True, slots=True)
class Actor:
    uid: str
    pool: str
    state: WantedState
    deleting: bool
    token: bytes | None  # its SHA-256
    running: int | None  # the run's number, in phase Running
    pausing: tuple[int, int] | None  # that and the pause attempt, in phase Pausing
    route: Route | None  # if it is Running and Ready
    needs_a_person: bool  # only a person, or a disk's return, would make it run
    reason: str
    message: str

    @property
    def auto(self) -> bool:
        return self.state is WantedState.AUTO


@dataclass(frozen=True, slots=True)
class Pool:
    allow_from: frozenset[str]  # the namespaces that may call, besides its own
    serve_running: bool
    streams_silent_for: float | None
    ports: tuple[int, ...]  # those of any revision that an actor may have


@dataclass(frozen=True, slots=True)
class Worker:
    ports: tuple[int, ...]  # the TCP ports of its revision, in their order
    shared: bool

    def pod_port(self, slot: int, port: int) -> int:
        """Return the pod's port that leads to one of `ports` in a slot."""
        return shared_port(slot, self.ports.index(port)) if self.shared else port


@dataclass(frozen=True, slots=True)
class Program:
    """A pod of unpin's own."""

    component: str
    node: str
    ready: bool
    health_port: int


@dataclass(frozen=True, slots=True)
class Pod:
    uid: str
    addresses: tuple[str, ...]
    host_network: bool
    terminating: bool
    role: Worker | Program | None


class _Fields(msgspec.Struct, frozen=True, rename="camel"):
    """A part of an object in the API, with only the fields that are read here."""


class _Port(_Fields, frozen=True):
    container_port: int
    name: str | None = None
    protocol: str | None = None


class _Container(_Fields, frozen=True):
    name: str = ""
    ports: tuple[_Port, ...] | None = None

    @property
    def tcp_ports(self) -> tuple[int, ...]:
        return tuple(port.container_port for port in self.ports or () if port.protocol in (None, "", "TCP"))


class _PoolGateway(_Fields, frozen=True):
    allow_from: frozenset[str] = frozenset()
    serve_running: bool = False


class _IdleWhen(_Fields, frozen=True):
    streams_silent_for: str | None = None


class _PoolSpec(_Fields, frozen=True):
    gateway: _PoolGateway = _PoolGateway()
    idle_when: _IdleWhen = _IdleWhen()


class _PodMetadata(_Fields, frozen=True):
    uid: str
    namespace: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    deletion_timestamp: str | None = None


class _PodSpec(_Fields, frozen=True):
    host_network: bool = False
    node_name: str = ""
    containers: tuple[_Container, ...] = ()


class _Condition(_Fields, frozen=True):
    type: str
    status: str


class _PodIP(_Fields, frozen=True):
    ip: str


class _PodStatus(_Fields, frozen=True):
    phase: str = ""
    conditions: tuple[_Condition, ...] = ()
    ips: tuple[_PodIP, ...] = msgspec.field(default=(), name="podIPs")


class _PodBody(_Fields, frozen=True):
    metadata: _PodMetadata
    spec: _PodSpec
    status: _PodStatus = _PodStatus()


def parse_actor(body: Json) -> Actor:
    actor = PausedActor.model_validate(body)
    status, run = actor.status, actor.status.run
    running = run.number if run and status.phase is ActorPhase.RUNNING else None
    route = None
    if run and running is not None and status.address and status.holds("Ready"):
        host, port = status.address.rsplit(":", 1)
        if not 0 < int(port) < 1 << 16:
            raise ValueError(f"{status.address} has no valid port")
        route = Route(
            run.number, intern(run.node), run.worker, run.worker_uid, run.slot, host.strip("[]"), int(port)
        )
    current = status.observed_generation == actor.metadata.generation
    portless = status.holds("Ready") and not status.address
    return Actor(
        uid=actor.metadata.uid,
        pool=intern(actor.spec.pool),
        state=actor.spec.state,
        deleting=actor.metadata.deleting,
        token=bytes.fromhex(actor.spec.token_sha256) if actor.spec.token_sha256 else None,
        running=running,
        pausing=(run.number, run.pause_attempt) if run and status.phase is ActorPhase.PAUSING else None,
        route=route,
        needs_a_person=current and status.phase in (ActorPhase.FAILED, ActorPhase.LOST),
        reason=intern("NoPort" if portless else status.reason("Ready") or Reason.STARTING.value),
        message=intern(
            "It runs, but its pool's template names no port."
            if portless
            else status.message("Ready") or "The operator has not seen it yet."
        ),
    )


def parse_pool(body: Json) -> Pool:
    spec = msgspec.convert(body["spec"], _PoolSpec)
    containers = []
    with suppress(LookupError, TypeError):  # a bad template does not stop the actors that run
        containers += [each["runtime"]["container"] for each in body.get("status", {}).get("revisions", ())]
        containers.append(body["spec"]["template"]["spec"]["containers"][0])
    ports = set[int]()
    for container in containers:
        with suppress(msgspec.ValidationError):
            ports.update(msgspec.convert(container, _Container).tcp_ports)
    silent_for = spec.idle_when.streams_silent_for
    return Pool(
        allow_from=spec.gateway.allow_from,
        serve_running=spec.gateway.serve_running,
        streams_silent_for=seconds(silent_for) if silent_for else None,
        ports=tuple(sorted(ports)),
    )


def parse_pod(body: Json) -> Pod | None:
    """Return what routing needs of a pod, or None if the pod has no address."""
    pod = msgspec.convert(body, _PodBody)
    # A finished pod still shows its address, which another may have by now.
    if not pod.status.ips or pod.status.phase in ("Succeeded", "Failed"):
        return None
    return Pod(
        uid=pod.metadata.uid,
        addresses=tuple(each.ip for each in pod.status.ips),
        host_network=pod.spec.host_network,
        terminating=pod.metadata.deletion_timestamp is not None,
        role=_role_of(pod),
    )


def _role_of(pod: _PodBody) -> Worker | Program | None:
    labels, containers = pod.metadata.labels, pod.spec.containers
    if labels.get(names.ROLE_LABEL) == "worker":
        name = pod.metadata.annotations.get(names.CONTAINER_ANNOTATION)
        ports = next((each.tcp_ports for each in containers if name in (None, each.name)), ())
        shared = labels.get(names.SLOTS_LABEL, "1") != "1"
        return Worker(ports[:MAX_PORTS] if shared else ports, shared)
    component = labels.get("app.kubernetes.io/component")
    if pod.metadata.namespace == names.SYSTEM_NAMESPACE and component in ("agent", "gateway", "operator"):
        named = {port.name: port.container_port for each in containers for port in each.ports or ()}
        ready = _Condition("Ready", "True") in pod.status.conditions and not pod.metadata.deletion_timestamp
        return Program(component, pod.spec.node_name, ready, named.get("health", names.HEALTH_PORT))
    return None
