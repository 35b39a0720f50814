"""The checks that come before a start or a restore."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from unpin.agent.copies.copies import Copies
from unpin.agent.runs.container import Container
from unpin.api.agent import EndCause, Machine, Origin, StartRun
from unpin.core.cluster.processors import difference, lacking_features
from unpin.sandbox.engine import Gate, Launch
from unpin.store import StoreError


class CannotLaunch(Exception):
    def __init__(self, cause: EndCause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


def plan(command: StartRun, home: Path, default_storage_limit: int) -> Launch:
    """Turn the operator's command into a launch for the engine. Raise CannotLaunch if it is not valid."""
    try:
        container = Container.model_validate(command.container)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(["container", *map(str, first["loc"])])
        raise CannotLaunch(EndCause.LAUNCH_FAILED, f"{field}: {first['msg']}") from error
    return Launch(
        run_id=command.id,
        actor=command.origin.actor,
        container_id=command.container_id,
        slot=command.slot,
        argv=container.command + container.args,
        home=home,
        port=container.first_port,
        other_ports=container.tcp_ports[1:],
        gate=None if command.gateways is None else Gate(command.gateways, command.open_ports),
        slots=command.slots,
        memory_limit=container.resources.limits.memory or None,
        storage_limit=container.resources.limits.ephemeral_storage or default_storage_limit,
        idle_digest=command.idle_digest,
    )


async def restorable_files(command: StartRun, copies: Copies, machine: Machine) -> Path:
    """Return the directory of the snapshot to restore, or raise CannotLaunch.

    A CRIU image is as good as root, so every byte is checked first.
    """
    assert command.snapshot
    with blaming_the_copy(command):
        copy = await copies.verify((command.namespace, command.snapshot), command.digest, unless_fresh=True)
    require_match(command, copy.origin, machine)
    return copy.path


@contextmanager
def blaming_the_copy(command: StartRun) -> Iterator[None]:
    try:
        yield
    except (StoreError, OSError) as error:
        message = f"snapshot {command.snapshot} cannot be restored: {error}"
        raise CannotLaunch(EndCause.COPY_UNUSABLE, message) from error


def require_match(command: StartRun, taken: Origin | None, machine: Machine) -> None:
    """Raise CannotLaunch unless a snapshot of this origin can be used in the command's worker."""
    name = f"snapshot {command.snapshot}"
    if taken is None:
        raise CannotLaunch(EndCause.COPY_UNUSABLE, f"{name} is not an actor's")
    if not command.files_only and (reason := _mismatch(taken, command.origin, machine)):
        raise CannotLaunch(EndCause.LAUNCH_FAILED, f"{name} {reason}")


def _mismatch(taken: Origin, worker: Origin, machine: Machine) -> str:
    """Say why a snapshot cannot be restored in this worker, or return "" if it can."""
    if taken.files_only:
        return "has only files"
    for what, needed, present in (
        ("revision", taken.revision, worker.revision),
        ("image", taken.image.rpartition("@")[2], worker.image.rpartition("@")[2]),
    ):
        if needed != present:
            return f"needs {what} {needed}, and this worker has {present}"
    differs = difference(taken.machine, machine)
    return _explain_processor(taken.machine, machine, differs) if differs else ""


def _explain_processor(needed: Machine, present: Machine, differs: str) -> str:
    """Word a difference that was found. Unlike `difference`, this names every feature that is lacking."""
    if needed.architecture != present.architecture:
        return f"needs architecture {needed.architecture}, and this worker has {present.architecture}"
    if lacking := lacking_features(needed, present):
        return f"needs CPU features that this node lacks: {' '.join(lacking)}"
    return f"was taken on another kind of processor, and this node's {differs}"
