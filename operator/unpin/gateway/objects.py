"""Actors, pools and pods, cut down to what routing needs."""

from dataclasses import dataclass
from sys import intern

from unpin.api.actor import ActorPhase, PausedActor, WantedState
from unpin.api.model import Json
from unpin.api.reasons import Reason


@dataclass(frozen=True, slots=True)
class Route:
    """Where one run of an actor serves."""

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
    hopeless: bool  # only a person, or a disk's return, would make it run
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Pod:
    uid: str
    addresses: tuple[str, ...]
    host_network: bool
    terminating: bool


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
        hopeless=current and status.phase in (ActorPhase.FAILED, ActorPhase.LOST),
        reason=intern("NoPort" if portless else status.reason("Ready") or Reason.STARTING.value),
        message=intern(
            "It runs, but its pool's template names no port."
            if portless
            else status.message("Ready") or "The operator has not seen it yet."
        ),
    )


def parse_pool(body: Json) -> frozenset[str]:
    """The namespaces that may call, besides its own."""
    return frozenset(body["spec"].get("gateway", {}).get("allowFrom", ()))


def parse_pod(body: Json) -> Pod | None:
    status = body.get("status", {})
    # A finished pod still shows its address, which another may have by now.
    if not status.get("podIPs") or status.get("phase") in ("Succeeded", "Failed"):
        return None
    return Pod(
        uid=body["metadata"]["uid"],
        addresses=tuple(each["ip"] for each in status["podIPs"]),
        host_network=body["spec"].get("hostNetwork", False),
        terminating="deletionTimestamp" in body["metadata"],
    )
