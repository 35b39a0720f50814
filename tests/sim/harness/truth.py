"""What really exists, whatever anyone believes: processes, and the states that they and their snapshots hold."""

from dataclasses import dataclass
from enum import Enum, auto

from unpin.api.agent import Holding, Origin


class End(Enum):
    PAUSED = auto()
    STOPPED = auto()  # on the operator's command
    GRACE_OVER = auto()
    FORCED = auto()  # its worker was deleted with no grace
    FAULT = auto()


@dataclass(frozen=True)
class Content:
    """A snapshot's bytes. A state is its history: one entry for each stretch that its actor has run."""

    history: tuple[str, ...]
    namespace: str
    digest: str
    size: int
    origin: Origin | None = None  # None for adopted files
    image: str = ""
    security: object = None
    features: frozenset = frozenset()
    run: str = ""
    read_at: float = 0.0
    is_draft: bool = False


@dataclass(eq=False)
class Copy:
    content: Content
    state: Holding = Holding.VERIFIED
    rotten: bool = False  # nobody knows until it is read

    @property
    def good(self):
        return self.state is Holding.VERIFIED and not self.rotten


class Process:
    def __init__(self, machine, container, command, restored):
        self.machine, self.container, self.command, self.boot = machine, container, command, machine.boots
        self.files, self.restored = restored, None if command.files_only else restored
        restored = self.restored
        self.actor_uid = command.origin.actor_uid
        self.history = (*(restored.history if restored else ()), command.id)
        self.security = container.pod.spec["containers"][0].get("securityContext")
        self.address = f"{container.ip}:{8080 + command.slot}"
        self.started_at = machine.world.now
        self.ended = None
        self.lacks = None  # the address of the copy from which its memory has yet to be loaded
        container.processes.append(self)
        machine.world.model.process_started(self)

    def capture(self, id_, is_draft=False, **origin):
        world, features = self.machine.world, frozenset(self.machine.processor.cpu_features.split())
        command, image = self.command, self.container.image
        digest = f"blake3:{id_}-{world.new_id()[:4]}"
        return Content(
            self.history,
            command.namespace,
            digest,
            world.snapshot_bytes,
            command.origin.but(**origin),
            image,
            self.security,
            features,
            command.id,
            world.now,
            is_draft,
        )

    def end(self, how):
        if self.ended:
            return
        self.ended = how
        self.container.processes.remove(self)
        self.machine.world.model.process_ended(self)
        if self.machine.agent:
            self.machine.agent.runs.notice(self)
        self.machine.kubelet.reap(self.container)
