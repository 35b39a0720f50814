"""Cuts actors, pools and pods down to what routing needs."""

from dataclasses import dataclass
from sys import intern

import msgspec

from unpin.api.actor import ActorPhase, PausedActor, WantedState
from unpin.api.model import Json
from unpin.api.reasons import Reason


@dataclass(frozen=True, slots=True)
class Route:
    """The worker and the address at which one run of an actor serves."""

    run: int
    worker: str
    worker_uid: str
    host: str
    port: int


@dataclass(frozen=True, slots=True)
class Actor:
    uid: str
    pool: str
    auto: bool
    deleting: bool
    running: int | None  # the run's number, in phase Running
    pausing: tuple[int, int] | None  # that and the pause attempt, in phase Pausing
    route: Route | None  # if it is Running and Ready
    needs_a_person: bool  # only a person, or a disk's return, would make it run
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Pod:
    uid: str
    addresses: tuple[str, ...]
    host_network: bool
    terminating: bool


class _Fields(msgspec.Struct, frozen=True, rename="camel"):
    """A part of an object in the API, with only the fields that are read here."""


class _PoolGateway(_Fields, frozen=True):
    allow_from: frozenset[str] = frozenset()


class _PoolSpec(_Fields, frozen=True):
    gateway: _PoolGateway = _PoolGateway()


class _PodMetadata(_Fields, frozen=True):
    uid: str
    deletion_timestamp: str | None = None


class _PodSpec(_Fields, frozen=True):
    host_network: bool = False


class _PodIP(_Fields, frozen=True):
    ip: str


class _PodStatus(_Fields, frozen=True):
    phase: str = ""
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
        route = Route(run.number, run.worker, run.worker_uid, host.strip("[]"), int(port))
    current = status.observed_generation == actor.metadata.generation
    portless = status.holds("Ready") and not status.address
    return Actor(
        uid=actor.metadata.uid,
        pool=intern(actor.spec.pool),
        auto=actor.spec.state is WantedState.AUTO,
        deleting=actor.metadata.deleting,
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


def parse_pool(body: Json) -> frozenset[str]:
    """Return the namespaces that may call the pool's actors, besides its own."""
    return msgspec.convert(body["spec"], _PoolSpec).gateway.allow_from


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
    )
