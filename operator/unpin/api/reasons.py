"""The reasons that conditions give."""

from enum import StrEnum


class Reason(StrEnum):
    # PausedActor
    RUNNING = "Running"
    PAUSED = "Paused"
    PAUSING = "Pausing"
    STARTING = "Starting"
    RESTORING = "Restoring"
    SNAPSHOT_MIGRATING = "SnapshotMigrating"
    WORKERS_STARTING = "WorkersStarting"
    NO_CAPACITY = "NoCapacity"
    NO_COMPATIBLE_WORKER = "NoCompatibleWorker"
    POOL_NOT_FOUND = "PoolNotFound"
    SNAPSHOT_UNAVAILABLE = "SnapshotUnavailable"
    SNAPSHOT_LOST = "SnapshotLost"
    WORKER_UNREACHABLE = "WorkerUnreachable"
    WORKER_LOST = "WorkerLost"
    START_FAILED = "StartFailed"
    RESTORE_FAILED = "RestoreFailed"
    PROBE_FAILED = "ProbeFailed"
    CHECKPOINT_FAILED = "CheckpointFailed"
    NEVER_STARTED = "NeverStarted"
    NOT_PAUSED = "NotPaused"
    RESUMABLE = "Resumable"
    NO_ROLLBACK = "NoRollback"

    # Snapshot
    VERIFIED = "Verified"
    SNAPSHOT_DAMAGED = "SnapshotDamaged"
    UNSUPPORTED = "Unsupported"
    DELETING = "Deleting"
    PROTECTED = "Protected"
    COPYING = "Copying"
    COPY_FAILED = "CopyFailed"
    NOT_ENOUGH_NODES = "NotEnoughNodes"
    SUPERSEDED = "Superseded"
    AT_REST = "AtRest"

    # WorkerPool
    WORKERS_READY = "WorkersReady"
    WORKERS_FAILING = "WorkersFailing"
    IMAGE_PULL_FAILED = "ImagePullFailed"
    UNSCHEDULABLE = "Unschedulable"
    TEMPLATE_REJECTED = "TemplateRejected"
    NODE_UNFIT = "NodeUnfit"
    AGENT_UNREACHABLE = "AgentUnreachable"
    DRAINING = "Draining"
    DRAIN_HELD = "DrainHeld"
    NO_DRAIN = "NoDrain"
