"""Prepares a slot for a start or a restore, and starts an actor. Each launch needs a process of its own."""

import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unpin.api.ports import MAX_SLOTS
from unpin.sandbox.engine import (
    CopyDamaged,
    Launch,
    LaunchFailed,
    SandboxError,
    WorkerRefused,
    WorkerUnusable,
)
from unpin.sandbox.layer import layer
from unpin.sandbox.linux import files, forking, labels, syscalls
from unpin.sandbox.linux.namespaces import ForeignNamespace
from unpin.sandbox.linux.process import Identity, Process
from unpin.sandbox.paths import NodePaths
from unpin.sandbox.run import variables
from unpin.sandbox.run.mounts import INIT, StagedMounts, open_null
from unpin.sandbox.run.records import RunRecord
from unpin.sandbox.run.slot import Slot, prepare_pod
from unpin.sandbox.run.stopwatch import Stopwatch
from unpin.sandbox.usage import storage
from unpin.sandbox.worker import idle
from unpin.sandbox.worker.confinement import Confinement
from unpin.sandbox.worker.container import Worker, actors_among, refusal_for


class Attempt:
    """One start or restore that is under way, in a slot that it has locked."""

    def __init__(
        self, launch: Launch, worker: Worker, slot: Slot, confinement: Confinement, watch: Stopwatch
    ) -> None:
        self.launch = launch
        self.worker, self.slot, self.confinement, self.watch = worker, slot, confinement, watch
        self.restored: Process | None = None  # the init, as soon as a restore has made it
        self.memory = slot.limit_memory()
        self.output = idle.output(worker.idle)
        self.log, self.status = (
            os.open(launch.home / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            for name in ("log", "status")
        )
        for fd in (self.log, self.status):
            labels.label_file(fd, worker.file_context)

    def stage_mounts(self) -> StagedMounts:
        """Make the run's network and mounts ready, and write its first record."""
        launch = self.launch
        self.slot.make_network()
        self.watch.lap("network")
        staged = StagedMounts(self.worker, launch.home, launch.actor, shared=self.slot.shared)
        self.record = RunRecord(
            launch.run_id,
            launch.actor,
            self.slot.port,
            self.worker.idle.identity,
            self.confinement,
            staged.device,
            self.memory,
            launch.storage_limit,
        )
        self.record.write(launch.home)
        self.watch.lap("mounts")
        return staged

    def make_layer(self, staged: StagedMounts, snapshot: Path | None) -> None:
        layer.make(self.launch.home, self.launch.storage_limit, snapshot, staged.layer)

    def check_snapshot(self, confinement: Confinement, storage_used: int) -> None:
        """Refuse a snapshot that has more privilege than the worker, or more files than the run may have."""
        if excess := confinement.excess_over(self.confinement):
            raise LaunchFailed(f"the snapshot has more privilege than this worker: {', '.join(excess)}")
        if storage_used > self.launch.storage_limit:
            raise LaunchFailed(storage.excess(storage_used, self.launch.storage_limit))

    def init(self) -> Process:
        if not (init := self.slot.actors().get(self.launch.run_id)):
            raise LaunchFailed("the actor was killed as it was launched")
        return init

    def admit(self, init: Process) -> None:
        """Check the processes' labels, put the limit on the layer, and record the init.

        This is the last step before the actor's code may run.
        """
        for process in init.family():
            self.confinement.check_label(process)
        layer.tend(self.launch.home, self.launch.storage_limit)
        self.record.init = init.identity
        self.record.write(self.launch.home)

    def finish(self) -> RunRecord:
        """Record that the launch is over, and how long each step took."""
        self.record.released, self.record.timings = True, self.watch.laps
        self.record.write(self.launch.home)
        return self.record


def _confinement_of(worker: Worker) -> Confinement:
    try:
        return Confinement.of(worker.idle, worker.paths.step_timeout)
    except ForeignNamespace as namespace:
        raise refusal_for(namespace) from None


@contextmanager
def attempting(paths: NodePaths, launch: Launch, known: Identity | None) -> Iterator[Attempt]:
    """Find, check and lock the worker's slot for the block. If the block fails, kill what it launched.

    Errors become WorkerUnusable if another worker may do, and otherwise LaunchFailed.
    """
    watch = Stopwatch()
    if not 0 <= launch.slot < min(launch.slots, MAX_SLOTS):
        raise WorkerUnusable(f"the worker has no slot {launch.slot}")
    worker, attempt = Worker.find(launch.container_id, known, paths), None
    try:
        idle.check_program(worker.idle, launch.idle_digest)
        launch.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        launch.home.chmod(0o700)  # the layer may hold set-uid programs
        with syscalls.locked(launch.home), worker.locked(launch.slot):
            with worker.locked():
                confinement, slot = _confinement_of(worker), Slot(worker, launch)
            if others := slot.actors():
                raise WorkerUnusable(f"the worker's slot is taken by run {min(others)}")
            try:
                attempt = Attempt(launch, worker, slot, confinement, watch)
                watch.lap("worker")
                yield attempt
            except BaseException:
                init = attempt and attempt.restored
                if init := init or actors_among(worker.idle.children()).get(launch.run_id):
                    init.kill()
                raise
    except (OSError, SandboxError, ValueError, LookupError) as error:
        if type(error) in (WorkerUnusable, CopyDamaged):
            raise
        record = RunRecord.read(launch.home)
        if not (record and record.init) and (worker.idle.ended(0.05) or worker.idle.dying()):
            raise WorkerUnusable("the worker's container ended during the launch") from None
        if isinstance(error, WorkerRefused):
            raise
        shortage = attempt and attempt.memory.shortage()
        cause = variables.conceal(str(error), launch.home)
        raise LaunchFailed(f"the actor {shortage}: {cause}" if shortage else cause) from None


def _furnish(upper: Path, worker: Worker, *, has_files: bool) -> None:
    """Make the layer's top like that of the worker's image, and put this agent's init in it."""
    root, init = worker.mounts.root_stat, upper / INIT[1:]
    os.chown(upper, root.st_uid, root.st_gid)
    upper.chmod(root.st_mode)
    if has_files:
        files.run("rm", "-rf", "--", init)  # the actor may have put anything there
    with worker.paths.init.open("rb") as source, init.open("xb") as copy:
        shutil.copyfileobj(source, copy)
    init.chmod(0o555)


def start(paths: NodePaths, engine_filter: bytes, launch: Launch, known: Identity | None) -> RunRecord:
    """Start an actor's command under a new init, and return once the command has been executed."""
    if not launch.argv:
        raise LaunchFailed("the template has no command")
    with attempting(paths, launch, known) as attempt:
        worker = attempt.worker
        variables.keep(launch.home, launch.env)
        environment = idle.environment(worker.idle) | {"HOSTNAME": launch.actor} | launch.env
        argv = variables.expand(launch.argv, environment)
        cwd = idle.working_directory(worker.idle)
        staged = attempt.stage_mounts()
        attempt.make_layer(staged, launch.files)
        _furnish(staged.layer / "upper", worker, has_files=launch.files is not None)
        attempt.watch.lap("layer")
        staged.mount_root(launch.run_id)
        with labels.making_sockets_for(attempt.confinement.label):
            ours, theirs = socket.socketpair()

        def become_init() -> None:
            confine = attempt.confinement.with_filter(engine_filter).prepare()
            os.setsid()
            socket.sethostname(launch.actor)
            staged.pivot(cwd)
            null = open_null()
            forking.hand_over([null, attempt.output, null, attempt.log, attempt.status, theirs.fileno()])
            confine()
            os.execve(INIT, [INIT, "run", *argv], environment)

        def leave_an_orphan() -> None:  # for the idle process to adopt
            os.unshare(os.CLONE_NEWPID | os.CLONE_NEWNS | os.CLONE_NEWIPC | os.CLONE_NEWUTS)
            if os.fork() == 0:
                become_init()

        forking.in_child(leave_an_orphan, attempt.slot.spawn)
        theirs.close()
        attempt.admit(attempt.init())
        ours.sendall(b"\n")
        with syscalls.deadline(
            paths.step_timeout, LaunchFailed("the actor was stopped before it ran its command")
        ):
            if error := ours.makefile("rb").read(4096):
                raise LaunchFailed(error.decode(errors="replace"))
        attempt.watch.lap("release")
        return attempt.finish()


def renew_network(paths: NodePaths, launch: Launch, known: Identity | None) -> None:
    """Give a worker's pod the rules that this launch would, and launch nothing."""
    try:
        worker = Worker.find(launch.container_id, known, paths)
        with worker.locked():
            prepare_pod(worker, launch)
    except OSError as error:
        raise SandboxError(str(error)) from None
