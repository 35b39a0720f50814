"""What the operator and an agent say to each other.

A *run* is one life of an actor's process, from a start or restore to a pause or an end. A pause
leaves a snapshot with the run's own id. Commands can be repeated, and return once they are accepted:
their outcome arrives in reports.
"""

from enum import IntEnum, StrEnum
from typing import Annotated, Literal

from pydantic import AwareDatetime, ConfigDict, Field, StringConstraints

from unpin.api.model import DnsLabel, Json, Model
from unpin.api.object_store import StoreAccess

# Safe as one element of a path.
Id = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][-a-z0-9]*$", max_length=63)]

# An agent whose Node is deleted has paused or killed its actors within this time.
SELF_FENCE_SECONDS = 60.0
HANDOVER_IDLE_SECONDS = 60.0
DRAFT_IDLE_SECONDS = 300.0
# A run's use of the processor is averaged over this time. Less than LEAST_MILLICORES is reported as none.
LOAD_SECONDS = 5.0
LEAST_MILLICORES = 10


class Xsave(Model):
    """How an x86 processor saves its registers. A process learns this once, at its start."""

    size: int
    """The bytes that the registers in use take. Another processor must have the same."""
    max_size: int
    """The bytes that all of its registers take. Another processor must have the same."""
    components: int
    """One bit for each set of registers. Another processor must have these, and may have more."""
    supervisor: bool
    """Whether it has the instruction XSAVES. Another processor must have it too."""


class Machine(Model):
    architecture: str
    """The processor architecture, as Kubernetes names it."""
    cpu_features: str
    """The instruction set extensions that a process may rely on, sorted and separated by spaces."""
    xsave: Xsave | None = None
    """How it saves its registers. Absent on other architectures than amd64, and in older snapshots."""
    snapshot_format: int | None = None
    """The format in which its node's agent writes snapshots, and the newest that it reads. Absent for 1."""


class Origin(Model):
    """Where an actor's state comes from, and so what it needs in order to resume."""

    actor: DnsLabel
    """The actor's name."""
    actor_uid: Id
    """The actor's UID."""
    pool: DnsLabel
    """The actor's pool."""
    revision: str
    """The revision of the pool's template: its image, security context, mounts, ports and probes."""
    image: str
    """The image with its digest, as the container runtime reported it."""
    machine: Machine
    """The processor that the state was taken on."""
    run: Id | None = None
    """The run that the state was taken from, if that was not by its pause."""
    taken_at: AwareDatetime | None = None
    """When that was, by the node's clock."""
    files_only: bool | None = None
    """Whether the snapshot has the actor's files and no memory."""
    env: str | None = None
    """A digest of the spec.env that the process started with, if it had any."""


class RunState(StrEnum):
    STARTING = "Starting"
    RUNNING = "Running"
    PAUSING = "Pausing"
    PAUSED = "Paused"  # the process is dead, and its snapshot is on disk
    ENDED = "Ended"  # no process and no snapshot


class EndCause(StrEnum):
    STOPPED = "Stopped"  # by CancelRun or StopRun
    WORKER_UNUSABLE = "WorkerUnusable"  # the container is gone or the slot is taken: not the actor's fault
    COPY_UNUSABLE = "CopyUnusable"  # the copy to restore is missing or damaged
    LAUNCH_FAILED = "LaunchFailed"  # the start or restore failed
    EXITED = "Exited"  # the process ended, or failed its start-up or liveness probe
    WORKER_LOST = "WorkerLost"  # the container or the node went down under it


class RunReport(Model):
    id: Id
    namespace: DnsLabel
    actor: DnsLabel
    worker_uid: str = ""  # empty for a run that was cancelled before it arrived
    slot: int = 0
    state: RunState
    ran: bool = False  # the actor's own code has, or may have, executed
    ready: bool = False
    was_ready: bool = False
    not_listening: bool = False  # it has long left its port closed, and `message` says where it does listen
    port: int | None = None  # on the worker pod's IP
    cause: EndCause | None = None
    message: str = ""  # why it ended, or why it is not ready
    pause_attempt: int = 0  # the last PauseRun.attempt that was accepted
    pause_error: str = ""  # why that attempt failed
    lacks_room: bool = False  # that error was a full disk, so a handover may succeed
    handed_over: Id | None = None  # once Paused by a FinishHandover: the snapshot, which is on other nodes
    has_files: bool = False  # once Ended: a CheckpointRun can save its files, until the run is forgotten
    worker_refused: bool = False  # with WorkerUnusable: the container is not as unpin made it
    loading: bool = False  # it still takes pages from its snapshot, so this node must have or get a copy
    # About what a pause would write, rounded up to a power of two. It is 0 unless a TakeDraft is worth while.
    large_bytes: int = 0
    millicores: int = 0  # the processor time that it uses, to within a tenth
    timings: dict[str, float] = Field(default_factory=dict)  # seconds: verify, restore or start, ready

    @property
    def is_over(self) -> bool:
        return self.state in (RunState.PAUSED, RunState.ENDED)


class Holding(StrEnum):
    TRANSFERRING = "Transferring"  # queued or under way
    VERIFIED = "Verified"  # whole, and synced to disk
    FAILED = "Failed"  # the transfer gave up
    DAMAGED = "Damaged"  # it was whole once, and no longer matches its manifest
    CACHED = "Cached"  # deleted, and kept only as a base for page deltas
    IN_MEMORY = "InMemory"  # of a handover: whole and served to peers, but on no disk


class CopyReport(Model):
    id: Id
    namespace: DnsLabel
    state: Holding
    digest: str = ""
    size_bytes: int = 0
    done_bytes: int = 0  # of size_bytes, while transferring; updated at most once a second
    path: str = ""  # on the node
    origin: Origin | None = None
    message: str = ""
    store_lacks_it: bool = False  # of a failed transfer: the object store answered, and has no whole copy
    is_restorable: bool = (
        False  # of a transfer: an actor can be restored from it now, and gets the rest later
    )


class Priority(IntEnum):
    RESUME = 0
    DRAIN = 1
    BACKGROUND = 2


class JobKind(StrEnum):
    # An operator refuses a report with a kind that it does not know, so an upgrade must add none.
    TAKE = "Take"  # CheckpointRun, CloneCopy, AdoptDirectory, TakeDraft or FetchDraft
    UPLOAD = "Upload"
    PURGE = "Purge"


class JobState(StrEnum):
    WORKING = "Working"
    DONE = "Done"
    FAILED = "Failed"


class JobReport(Model):
    """The last job for a snapshot. It is forgotten at a restart, and ten minutes after it has ended.

    A job's command does nothing if the same kind and attempt is known, and else replaces the last job. A
    Take is reported Done no earlier than its copy.
    """

    id: Id
    namespace: DnsLabel
    kind: JobKind
    attempt: int
    state: JobState
    priority: Priority | None = None  # of an upload
    digest: str = ""  # of a TakeDraft that is Done
    new_bytes: int = 0  # of a draft: what this node did not have already, as soon as that is known
    done_bytes: int = 0  # of new_bytes, in a FetchDraft; updated at most once a second
    message: str = ""


class Report(Model):
    """An agent's state: all of it, or all that changed after `since`."""

    node: str
    disk: str  # made with the store, so it survives the agent and the Node
    session: str  # new with each agent process
    sequence: int
    since: int | None = None
    machine: Machine
    unfit: str = ""  # why this node cannot run actors, such as a failed self-test
    disk_full: bool = False  # above the high watermark: it takes only vital copies
    # What vital writes could still take, once every running actor had paused. It is rounded down, in steps
    # of about an eighth. An agent of the first release reports none.
    room_bytes: int | None = None
    passes_env: bool = False  # it acts on StartRun.env, and keeps those variables in its snapshots
    has_gates: bool = False  # it acts on StartRun.gateways
    runs: tuple[RunReport, ...] = ()
    copies: tuple[CopyReport, ...] = ()
    jobs: tuple[JobReport, ...] = ()
    removed_jobs: tuple[tuple[str, str], ...] = ()
    removed_runs: tuple[tuple[str, str], ...] = ()  # (namespace, id)
    removed_copies: tuple[tuple[str, str], ...] = ()


class Addressed(Model):
    namespace: DnsLabel
    id: Id


class StartRun(Addressed):
    """Start or restore an actor in a worker. It does nothing if the run is known, in any state."""

    kind: Literal["StartRun"] = "StartRun"
    origin: Origin  # goes into the manifest of the run's snapshot
    worker_uid: str
    container_id: str
    slot: int = 0
    slots: int = 1  # of the worker; above 1, each has its own network and memory limit
    container: Json  # the template's first container: command, args, ports, probes, resources
    snapshot: Id | None = None  # restore this local copy; None starts the command
    digest: str = ""  # that the copy must have
    files_only: bool = False  # start the command on the copy's files, and restore nothing
    idle_digest: str = ""  # the start of the SHA-256, in hex, of the program that must be the worker's PID 1
    env: dict[str, str] = Field(default_factory=dict, repr=False)  # the actor's own, for a fresh start
    gateways: tuple[str, ...] | None = None  # if set, the only IP addresses that may connect to the actor
    open_ports: tuple[int, ...] = ()  # with `gateways`: the sidecars' ports, which anyone may still call


class PauseRun(Addressed):
    """Checkpoint a running actor, then kill it. It does nothing unless `attempt` is new.

    With `hand_over`, for a node whose disk is full, the snapshot gets that id and is written to memory. The
    run stays Pausing, with its actor frozen, until FinishHandover. The attempt fails, and the actor runs on,
    if that copy is deleted, if the agent ends, or if no peer has read from it for HANDOVER_IDLE_SECONDS.
    """

    kind: Literal["PauseRun"] = "PauseRun"
    attempt: int
    orphaned: bool = False  # no actor stands for the run. It then fails if the install key has changed
    hand_over: Id | None = None


class FinishHandover(Addressed):
    """Kill the actor and drop the copy in memory. It does nothing unless the run still waits with `snapshot`."""

    kind: Literal["FinishHandover"] = "FinishHandover"
    snapshot: Id


class CancelRun(Addressed):
    """Record an unknown run as ended, so that it can never start. A known run is left alone."""

    kind: Literal["CancelRun"] = "CancelRun"
    actor: DnsLabel


class StopRun(Addressed):
    """Kill a run in any state, known or not, and record it as ended. A finished snapshot stays."""

    kind: Literal["StopRun"] = "StopRun"
    actor: DnsLabel


class ForgetRun(Addressed):
    """Drop the record of a paused or ended run. Any other is left alone."""

    kind: Literal["ForgetRun"] = "ForgetRun"
    only_files: bool = False  # drop the files that it has, and keep the record


class FetchCopy(Addressed):
    """Get a verified copy. A repeat updates the sources and priority, and retries a failure."""

    kind: Literal["FetchCopy"] = "FetchCopy"
    digest: str
    size_bytes: int
    sources: tuple[str, ...]  # agents, as host:port, best first
    store: StoreAccess | None = None  # tried after them
    priority: Priority
    resembles: tuple[Id, ...] = ()  # bases for a page delta, besides the same actor's snapshots
    vital: bool = False  # it may pass the high watermark, as a pause may


class DeleteCopy(Addressed):
    """Cancel a transfer, a Take or an Upload, and delete a copy in any state. All has ended on return."""

    kind: Literal["DeleteCopy"] = "DeleteCopy"
    keep_cached: bool = False  # a verified copy may become Cached instead


class Job(Addressed):
    attempt: int


class CheckpointRun(Job):
    """Make snapshot `id` from a running actor, which runs on. A copy that is there already is kept."""

    kind: Literal["CheckpointRun"] = "CheckpointRun"
    run: Id
    files_only: bool = False  # then the run may also have ended


class CloneCopy(Job):
    """Make snapshot `id` with the content and origin of a verified local copy."""

    kind: Literal["CloneCopy"] = "CloneCopy"
    original: Id


class AdoptDirectory(Job):
    """Make snapshot `id` from a directory under import/NAMESPACE. It can never be restored."""

    kind: Literal["AdoptDirectory"] = "AdoptDirectory"
    path: str
    max_bytes: int  # what is left of the namespace's cap


class UploadCopy(Job):
    """Put a verified local copy in an object store, unless it is there. A repeat updates the priority."""

    kind: Literal["UploadCopy"] = "UploadCopy"
    store: StoreAccess
    priority: Priority


class PurgeStored(Job):
    """Remove a snapshot from an object store, whole or partial. The node need not have a copy."""

    kind: Literal["PurgeStored"] = "PurgeStored"
    store: StoreAccess


class TakeDraft(Job):
    """Make draft `id` from a running actor, which is not stopped for it.

    A *draft* is the actor's memory and files, read over some time. It can never be restored, and only serves as a
    base: for the run's next draft or pause, and for their transfers. It is reported as a Cached copy, so nothing
    relies on it. The cache keeps it until the actor's next copy is on the node, for DRAFT_IDLE_SECONDS after its
    last use, or until the disk needs the room. DeleteCopy ends the job and removes the draft.
    """

    kind: Literal["TakeDraft"] = "TakeDraft"
    run: Id


class FetchDraft(Job):
    """Get a draft from the agent that took it, at the priority of a drain. It is kept as it is there."""

    kind: Literal["FetchDraft"] = "FetchDraft"
    digest: str
    source: str  # an agent, as host:port
    resembles: tuple[Id, ...] = ()  # as for FetchCopy


type RunCommand = StartRun | PauseRun | FinishHandover | CancelRun | StopRun | ForgetRun
type JobCommand = (
    CheckpointRun | CloneCopy | AdoptDirectory | UploadCopy | PurgeStored | TakeDraft | FetchDraft
)
type Command = RunCommand | FetchCopy | DeleteCopy | JobCommand


class Envelope(Model):
    """A command with its fence. The answer is a Report since `seen`.

    An agent refuses an epoch lower than the highest it has seen, a session that is not its own, and an
    (epoch, serial) lower than one it accepted for the same run or copy. So a command that is late, or
    comes from a deposed leader, never undoes a newer one.
    """

    model_config = ConfigDict(hide_input_in_errors=True)  # errors are logged, and must not quote StartRun.env

    epoch: int
    serial: int
    session: str
    seen: int
    command: Annotated[Command, Field(discriminator="kind")]
