"""PausedActor: a stateful process that can be paused, and resumed on any worker of its pool."""

from enum import StrEnum
from typing import Annotated

from pydantic import AwareDatetime, ConfigDict, Field, StringConstraints

from unpin.api.agent import Machine
from unpin.api.model import DnsLabel, DnsName, Duration, Model, must_be
from unpin.api.resource import Metadata, Status

DataKey = Annotated[
    str,
    StringConstraints(pattern=r"^[-._a-zA-Z0-9]+$", max_length=253),
    must_be("a key of letters, digits, hyphens, underscores and dots"),
]
VariableName = Annotated[
    str,
    StringConstraints(pattern=r"^[ -<>-~]+$", max_length=253),
    must_be("a variable's name alone, in printable ASCII and with no ="),
]
Sha256 = Annotated[
    str,
    # The limit leaves room for a hash with a prefix or a file's name, which then gets the sentence.
    StringConstraints(pattern=r"^[0-9a-fA-F]{64}$", max_length=1024),
    must_be('the 64 hex digits that `printf %s "$TOKEN" | sha256sum` prints, and not the token itself'),
]


class WantedState(StrEnum):
    RUNNING = "Running"
    PAUSED = "Paused"
    AUTO = "Auto"


class LossPolicy(StrEnum):
    ROLL_BACK = "RollBack"
    HOLD = "Hold"
    RESTART = "Restart"


class KeyRef(Model):
    name: DnsName
    """The name of the Secret or ConfigMap, in the actor's namespace."""
    key: DataKey
    """The key whose value is taken."""
    optional: bool | None = None
    """If true, the variable is left out when the object or its key is missing. Otherwise the actor waits."""


class ValueFrom(Model):
    secret_key_ref: KeyRef | None = None
    """A key of a Secret. Give either this or configMapKeyRef."""
    config_map_key_ref: KeyRef | None = None
    """A key of a ConfigMap."""


class EnvVar(Model):
    name: VariableName
    """The variable's name: any printable ASCII characters but =."""
    value: str | None = Field(None, repr=False)
    """Its value, which is taken literally: $(NAME) is not expanded. The default is the empty string."""
    value_from: ValueFrom | None = None
    """Where its value is read from, in place of value."""


class ActorSpec(Model):
    pool: DnsLabel
    """The WorkerPool, in this namespace, that the actor runs in. It cannot be changed."""
    state: WantedState = WantedState.RUNNING
    """Whether the actor should run or be paused. In Auto it is resumed by a request to the gateway, and
    paused when it is idle."""
    from_snapshot: DnsName | None = None
    """Start as a fork of this Snapshot. It cannot be changed."""
    on_worker_loss: LossPolicy = LossPolicy.ROLL_BACK
    """What happens when the running process is lost: RollBack resumes from the newest snapshot, Hold
    waits until retry is changed, and Restart starts the command afresh on the actor's newest files."""
    retry: int = 0
    """Change this number to release an actor that is Lost or Failed, or to repeat a failed pause now. While
    revertTo is set, a change repeats that revert instead."""
    restart: int = 0
    """Change this number to drop the actor's memory, and start the pool's present template on its files."""
    revert_to: DnsName | None = None
    """Set or change this to take the actor back to that Snapshot, once. Its present memory and files are
    dropped. The Snapshot must be one of this actor, or its fromSnapshot. The condition Reverted gives the outcome."""
    env: tuple[EnvVar, ...] = Field((), max_length=256)
    """Environment variables of this actor, over those of the pool's template. They are read at each fresh start.
    A process that is resumed, forked or reverted keeps those that it started with."""
    expire_after: Duration | None = None
    """The actor is deleted, with its state, once it has been in phase Paused for this long, such as 7d."""
    token_sha256: Sha256 | None = None
    """The SHA-256, in hex, of a token that the gateway then wants with every request."""


class ActorPhase(StrEnum):
    PENDING = "Pending"
    RESUMING = "Resuming"
    RUNNING = "Running"
    PAUSING = "Pausing"
    PAUSED = "Paused"
    FAILED = "Failed"
    LOST = "Lost"


class Needs(Model):
    """What a worker must have for a snapshot to resume in it."""

    revision: str
    """The revision of the pool's template."""
    image: str
    """The image, with its digest."""
    machine: Machine
    """The processor."""
    room_bytes: int = 0
    """The disk space that its node must have left, for the snapshot and for the next pause."""


class Handover(Model):
    number: int
    """The number of its snapshot, which is taken from the count of runs."""
    finishing: bool = False
    """Whether the snapshot has reached another node, so that the agent may have been asked to end the process."""


class PreCopy(Model):
    since: AwareDatetime
    """When the live drain began."""
    node: str | None = None
    """The node that the actor is being copied to. Absent while it waits for a free worker."""
    worker: str | None = None
    """The worker there that it is to resume in. Its slot is not reserved."""
    worker_uid: str | None = None
    """That worker's UID."""
    round: int = 1
    """Counts the rounds from 1. Each copies what has changed since the one before."""
    bytes_left: int = 0
    """What this round has yet to copy, in tenths of the round. It is an estimate until the transfer begins."""
    last_round_bytes: int | None = None
    """What the last finished round copied to that node."""
    failed_rounds: int = 0
    """How many rounds have failed."""
    message: str | None = None
    """Why the last round failed, if it did."""
    waiting_since: AwareDatetime | None = None
    """Since when the actor has had no worker to be copied to."""
    lost_target: bool | None = None
    """True once a worker that it was being copied to has dropped out."""


class Run(Model):
    number: int
    """Counts the actor's runs from 1."""
    node: str
    """The node's name."""
    node_uid: str
    """The Node's UID."""
    disk: str
    """The identity of the node's store."""
    worker: str
    """The worker's name."""
    worker_uid: str
    """The worker's UID."""
    slot: int = 0
    """The slot in the worker."""
    revision: str
    """The worker's revision."""
    env: str | None = None
    """A digest of the spec.env that the process started with, if it had any."""
    launched: bool = False
    """Whether the agent may have been asked to start the process. Until then the run is only a reservation."""
    since: AwareDatetime
    """When the slot was reserved or, later, when the launch began."""
    loading: bool | None = None
    """True while the process runs and still takes pages from its snapshot. Its node then keeps or gets a copy."""
    pre_copy: PreCopy | None = None
    """While a large actor that must leave its worker is copied to another as it runs, and in the pause that follows."""
    drafts: int | None = None
    """Counts the rounds of all of this run's live drains."""
    pause_attempt: int = 0
    """Counts the requests to pause this run."""
    pause_since: AwareDatetime | None = None
    """When the last of them was made."""
    handover: Handover | None = None
    """While the snapshot of a pause goes straight to another node, because this node's disk is full."""
    ended_at: AwareDatetime | None = None
    """When the process was found to have ended, while its files are being saved."""


class Waiting(Model):
    since: AwareDatetime
    """When the actor joined the queue. The longest wait is served first."""
    needs: Needs | None = None
    """What its snapshot needs of a worker. Absent for a fresh start."""


class Setback(Model):
    reason: str
    """What went wrong last."""
    message: str
    """Its cause."""
    count: int = 1
    """How many times in a row."""
    node: str = ""
    """Where. The next try prefers another node."""
    generation: int = 0
    """The actor's generation at the time. A newer one is tried at once."""
    retry_at: AwareDatetime
    """When the next try is due."""


class RevertState(StrEnum):
    WAITING = "Waiting"
    STOPPING = "Stopping"
    DONE = "Done"
    REFUSED = "Refused"


class Revert(Model):
    to: str
    """The value of spec.revertTo that was last taken up."""
    state: RevertState
    """Waiting for the Snapshot, Stopping the process, Done or Refused. Once Stopping, it cannot be called off."""
    message: str | None = None
    """What it waits for, or why it was refused."""
    generation: int = 0
    """The actor's generation when it was taken up, which tells a repeat from the revert before it."""


class ActorStatus(Status):
    phase: ActorPhase = ActorPhase.PENDING
    """A summary of the conditions."""
    worker: str | None = None
    """The worker pod that the actor runs in."""
    node: str | None = None
    """That worker's node."""
    address: str | None = None
    """The worker pod's IP and the port on it that reaches the actor's first port."""
    snapshot: str | None = None
    """The Snapshot that the actor resumes from, or would roll back to."""
    runs: int = 0
    """How many runs have been planned. A run lasts from a start or resume to a pause."""
    run: Run | None = None
    """The current run. It is recorded before an agent is asked to act."""
    waiting: Waiting | None = None
    """The actor's place in its pool's queue for a slot."""
    setback: Setback | None = None
    """The last failure, until it is overcome."""
    retry: int = 0
    """The value of spec.retry that was last acted on."""
    restart: int = 0
    """The value of spec.restart that was last acted on."""
    files_only: bool | None = None
    """Whether the actor takes only the files of its snapshot, and starts afresh on them."""
    interrupted: bool | None = None
    """True while an actor in state Auto that had to move in mid-computation is on its way to run again."""
    revert: Revert | None = None
    """What has become of spec.revertTo."""
    paused_since: AwareDatetime | None = None
    """When the actor entered phase Paused, or was reverted in it."""
    expires_at: AwareDatetime | None = None
    """When a paused actor that has spec.expireAfter will be deleted, unless it is resumed first."""


class PausedActor(Model):
    """A stateful process. It is paused into a Snapshot, and resumes on any free worker of its pool."""

    model_config = ConfigDict(hide_input_in_errors=True)  # errors are logged, and must not quote spec.env

    metadata: Metadata
    spec: ActorSpec
    """Whether the actor should run, and in which pool."""
    status: ActorStatus = ActorStatus()
    """Where the actor runs, or what it waits for."""
