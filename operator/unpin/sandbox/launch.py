"""Starting and restoring an actor. Each runs in a process of its own, whose namespaces it changes."""

import os
import pickle
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from unpin.sandbox import criu, files, held, idle, images, labels, linux, network, restored, storage
from unpin.sandbox.command import expand
from unpin.sandbox.confinement import Confinement
from unpin.sandbox.engine import Launch, LaunchFailed, SandboxError, WorkerRefused, WorkerUnusable
from unpin.sandbox.images import Image
from unpin.sandbox.linux import Flag
from unpin.sandbox.namespaces import Foreign
from unpin.sandbox.node import NodePaths
from unpin.sandbox.process import Identity, Process
from unpin.sandbox.records import RunRecord, SnapshotRecord
from unpin.sandbox.slot import Slot
from unpin.sandbox.stage import INIT, OWN_MOUNTS, Stage, open_null
from unpin.sandbox.stopwatch import Stopwatch
from unpin.sandbox.worker import Worker, actors_among, left_for


class _Attempt:
    def __init__(
        self, launch: Launch, worker: Worker, slot: Slot, confinement: Confinement, watch: Stopwatch
    ) -> None:
        self._launch = launch
        self.worker, self.slot, self.confinement, self.watch = worker, slot, confinement, watch
        self.restored: Process | None = None  # the init, as soon as CRIU has made it
        self.memory = slot.limit_memory()
        self.output = idle.output(worker.idle)
        self.log, self.status = (
            os.open(launch.home / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            for name in ("log", "status")
        )
        for fd in (self.log, self.status):
            labels.label_file(fd, worker.file_context)

    def make_stage(self) -> Stage:
        launch = self._launch
        self.slot.make_network()
        self.watch.lap("network")
        stage = Stage(self.worker, launch.home, launch.actor, shared=self.slot.shared)
        self.record = RunRecord(
            launch.run_id,
            launch.actor,
            self.slot.port,
            self.worker.idle.identity,
            self.confinement,
            stage.device,
            self.memory,
            launch.storage_limit,
        )
        self.record.write(launch.home)
        self.watch.lap("mounts")
        return stage

    def init(self) -> Process:
        if not (init := self.slot.actors().get(self._launch.run_id)):
            raise LaunchFailed("the actor was killed as it was launched")
        return init

    def admit(self, init: Process) -> None:
        """The last step before the actor's code may run."""
        for process in init.family():
            self.confinement.check_label(process)
        self.record.init = init.identity
        self.record.write(self._launch.home)

    def finish(self) -> RunRecord:
        self.record.released, self.record.timings = True, self.watch.laps
        self.record.write(self._launch.home)
        return self.record


def _confinement_of(worker: Worker) -> Confinement:
    try:
        return Confinement.of(worker.idle, worker.paths.patience)
    except Foreign as namespace:
        raise left_for(namespace) from None


@contextmanager
def _attempt(paths: NodePaths, launch: Launch, known: Identity | None) -> Iterator[_Attempt]:
    watch = Stopwatch()
    if not 0 <= launch.slot < min(launch.slots, network.MAX_SLOTS):
        raise WorkerUnusable(f"the worker has no slot {launch.slot}")
    worker, attempt = Worker.find(launch.container_id, known, paths), None
    try:
        idle.check_program(worker.idle, launch.idle_digest)
        launch.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        launch.home.chmod(0o700)  # the layer may hold set-uid programs
        with linux.locked(launch.home), worker.locked(launch.slot):
            with worker.locked():
                confinement, slot = _confinement_of(worker), Slot(worker, launch)
            if others := slot.actors():
                raise WorkerUnusable(f"the worker's slot is taken by run {min(others)}")
            try:
                attempt = _Attempt(launch, worker, slot, confinement, watch)
                watch.lap("worker")
                yield attempt
            except BaseException:
                init = attempt and attempt.restored
                if init := init or actors_among(worker.idle.children()).get(launch.run_id):
                    init.kill()
                raise
    except (OSError, SandboxError, ValueError, LookupError) as error:
        if type(error) is WorkerUnusable:
            raise
        record = RunRecord.read(launch.home)
        if not (record and record.init) and (worker.idle.ended(0.05) or worker.idle.dying()):
            raise WorkerUnusable("the worker's container ended during the launch") from None
        if isinstance(error, WorkerRefused):
            raise
        shortage = attempt and attempt.memory.shortage()
        raise LaunchFailed(f"the actor {shortage}: {error}" if shortage else str(error)) from None


def start(paths: NodePaths, launch: Launch, known: Identity | None) -> RunRecord:
    if not launch.argv:
        raise LaunchFailed("the template has no command")
    with _attempt(paths, launch, known) as attempt:
        worker, upper = attempt.worker, launch.home / "upper"
        environment = idle.environment(worker.idle) | {"HOSTNAME": launch.actor}
        argv = expand(launch.argv, environment)
        cwd = idle.working_directory(worker.idle)
        root = worker.mounts.root_stat
        upper.mkdir()
        os.chown(upper, root.st_uid, root.st_gid)
        upper.chmod(root.st_mode)
        shutil.copyfile(paths.init, upper / INIT[1:])
        (upper / INIT[1:]).chmod(0o555)
        stage = attempt.make_stage()
        stage.mount_root(launch.run_id)
        with labels.making_sockets_for(attempt.confinement.label):
            ours, theirs = socket.socketpair()

        def become_init() -> None:
            confine = attempt.confinement.prepare()
            os.setsid()
            socket.sethostname(launch.actor)
            stage.pivot(cwd)
            null = open_null()
            linux.hand_over([null, attempt.output, null, attempt.log, attempt.status, theirs.fileno()])
            confine()
            os.execve(INIT, [INIT, "run", *argv], environment)

        def leave_an_orphan() -> None:  # for the idle process to adopt
            os.unshare(os.CLONE_NEWPID | os.CLONE_NEWNS | os.CLONE_NEWIPC | os.CLONE_NEWUTS)
            if os.fork() == 0:
                become_init()

        linux.in_child(leave_an_orphan, attempt.slot.spawn)
        theirs.close()
        attempt.admit(attempt.init())
        ours.sendall(b"\n")
        with linux.deadline(paths.patience, LaunchFailed("the actor was stopped before it ran its command")):
            if error := ours.makefile("rb").read(4096):
                raise LaunchFailed(error.decode(errors="replace"))
        attempt.watch.lap("release")
        return attempt.finish()


def _fit_images(snapshot: Path, saved: SnapshotRecord, stage: Stage, by_path: dict[str, str]) -> Path:
    """A read-only view of CRIU's images, with edited copies over those that name this pod's paths."""
    view = stage.directory / "images"
    view.mkdir()
    linux.bind(snapshot / "images", view, Flag.RDONLY | Flag.INERT)

    @contextmanager
    def editing(original: Path) -> Iterator[Image]:
        yield (image := Image.parse(original.read_bytes()))
        (edited := stage.directory / original.name).write_bytes(bytes(image))
        linux.bind(edited, original, Flag.RDONLY | Flag.INERT)

    if saved.held or images.has_watches((view / "files.img").read_bytes()):
        with editing(view / "files.img") as image:
            images.place_held(image, {each.key for each in saved.held}, by_path)
            images.move_watches(image, partial(held.nearest, stage=stage))
    lacking = set(saved.mounts) - set(stage.places)
    if (
        lacking
        or labels.node_module() == labels.SELINUX
        or saved.confinement.label.startswith(labels.SELINUX)
    ):
        for path in view.glob("mountpoints-*.img"):
            with editing(path) as image:
                images.drop_mounts(image, lacking)
                images.change_mount_options(image, OWN_MOUNTS, stage.labelled)
    return view


def _hear(agent: BinaryIO) -> Any:
    try:
        return pickle.load(agent)
    except EOFError:
        raise WorkerUnusable("the restore was called off") from None


def restore(paths: NodePaths, launch: Launch, known: Identity | None, word: int) -> RunRecord:
    """The pipe `word` brings the snapshot's path, once every byte is checked, and then leave to run."""
    with open(word, "rb") as agent, _attempt(paths, launch, known) as attempt:
        stage = attempt.make_stage()
        snapshot: Path = _hear(agent)
        attempt.watch.lap("wait")
        confinement, saved = attempt.confinement, SnapshotRecord.read(snapshot)
        if excess := saved.confinement.excess_over(confinement):
            raise LaunchFailed(f"the snapshot has more privilege than this worker: {', '.join(excess)}")
        if saved.storage_used > launch.storage_limit:
            raise LaunchFailed(storage.excess(saved.storage_used, launch.storage_limit))
        with files.copying_layer(snapshot / "layer", launch.home / "upper"):
            inherited = held.reopen(saved.held, snapshot / "held", stage)
            inherited |= {saved.output: attempt.output, saved.log: attempt.log, saved.status: attempt.status}
            view = _fit_images(snapshot, saved, stage, held.by_path(saved.held, saved.mounts, stage))
            attempt.watch.lap("images")
        stage.mount_root(launch.run_id)
        attempt.watch.lap("layer")
        options = [
            "--restore-detached",
            f"--root={stage.root}",
            f"--lsm-profile={confinement.label or 'none:'}",
            *(f"--external=mnt[{criu.mount_key(path)}]:{place}" for path, place in stage.places.items()),
            *(f"--inherit-fd=fd[{fd}]:{key}" for key, fd in inherited.items()),
        ]

        def prepare() -> None:
            for fd in inherited.values():
                os.set_inheritable(fd, True)
            linux.leave_keyring()
            os.setgroups([])  # CRIU leaves its own to a process that had none
            os.unshare(os.CLONE_NEWNS)
            linux.mount("proc", "/proc", Flag.NONE)  # of the worker's PID namespace

        admission = 0.0

        def admit(restorer: Process) -> None:
            nonlocal admission
            began = time.perf_counter()
            init = attempt.restored = restored.init_below(restorer)
            restored.finish(init, stage, confinement, launch.actor, attempt.output)
            _hear(agent)
            attempt.admit(init)
            admission = time.perf_counter() - began

        seconds = criu.run(
            paths,
            "restore",
            view,
            launch.home,
            options,
            admit,
            (confinement.uid, confinement.gid),
            prepare,
            attempt.slot.spawn,
            attempt.worker.file_context,
        )
        attempt.watch.lap("fork", criu=seconds, release=admission)
        return attempt.finish()
