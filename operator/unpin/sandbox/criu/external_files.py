"""Saves and reopens the files that an actor has open in a volume or under /sys, which another node may not have.

CRIU is told that they are external. A file's bytes travel in the snapshot, so a shell reads on in the script
that it began, even after an update. A directory is looked up again in the new pod, and so is a file under /sys,
whose saved bytes serve only where the new node lacks it.
"""

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from unpin.sandbox.engine import CheckpointFailed, NoRoom
from unpin.sandbox.linux import files, mounting, syscalls
from unpin.sandbox.linux.mounting import Flag
from unpin.sandbox.linux.process import Mount, Process
from unpin.sandbox.linux.syscalls import Resolve
from unpin.sandbox.run.mounts import GENERATION, Stage, borrowed

LIMIT_BYTES = 128 << 20


@dataclass(frozen=True)
class ExternalFile:
    """A file or a directory that the actor has open, and that lies outside its own root file system."""

    key: str  # as CRIU names an external file
    path: str  # valid in any pod
    directory: bool


def portable(path: str) -> str:
    """Return a path in a volume as any pod would have it, without the kubelet's directory for one update."""
    return GENERATION.sub("/..data", path.removesuffix(" (deleted)"))


def external_key(link: Path) -> str:
    """Return the name by which CRIU knows the file that a link in /proc leads to."""
    with syscalls.opened(link, os.O_PATH) as fd:
        return f"file[{mounting.mount_id(fd):x}:{os.fstat(fd).st_ino:x}]"


def survey(init: Process, mounts: dict[str, Mount], stage_device: int) -> dict[ExternalFile, Path]:
    """Find the external files that the actor has open, mapped or as a working directory, and a link to each."""
    volumes = {m.id for m in borrowed(mounts) if m.path != "/dev" and not m.path.startswith("/proc/")}
    found = {}
    for link in (link for process in init.family() for link in process.links()):
        with suppress(ProcessLookupError, FileNotFoundError), syscalls.opened(link, os.O_PATH) as fd:
            info, path = os.fstat(fd), os.readlink(link)
            in_volume = mounting.mount_id(fd) in volumes
            if stat.S_ISREG(info.st_mode) and (in_volume or info.st_dev == stage_device):
                found[ExternalFile(external_key(link), portable(path), directory=False)] = link
            elif stat.S_ISDIR(info.st_mode) and in_volume:
                found[ExternalFile(external_key(link), portable(path), directory=True)] = link
            elif in_volume:
                raise CheckpointFailed(
                    f"the actor holds {path} open in a volume, and only files and directories there can move"
                )
    return found


def save(external: dict[ExternalFile, Path], into: Path) -> None:
    """Copy the bytes of the external files into a snapshot. Each copy is named by the file's place in the list."""
    into.mkdir()
    total, allowance = 0, files.Allowance(LIMIT_BYTES, len(external))
    for index, (item, link) in enumerate(external.items()):
        if item.directory:
            continue
        with syscalls.opened(link, os.O_PATH) as fd:
            total += os.fstat(fd).st_size
            if external_key(Path(f"/proc/self/fd/{fd}")) != item.key:
                raise CheckpointFailed(f"the actor let go of {item.path} while it should have been stopped")
            if total > LIMIT_BYTES:
                raise CheckpointFailed(
                    f"the actor holds {item.path} open in a volume, which another node may not have. "
                    f"Such files travel in the snapshot, and may total {LIMIT_BYTES >> 20} MiB"
                )
            try:
                files.mirror(fd, into / str(index), allowance)
            except OSError as error:
                raise (NoRoom if error.errno in files.NO_ROOM else CheckpointFailed)(
                    f"the actor holds {item.path} open, which cannot be saved: {error.strerror}"
                ) from None


def reopen(external: list[ExternalFile], saved: Path, staged: Stage) -> dict[str, int]:
    """Open the saved files read-only, and return their descriptors by key. Each shows its old path in /proc."""
    descriptors = {}
    for index, item in enumerate(external):
        if item.directory:
            continue
        top = staged.directory / f"held{index}"
        inside = os.path.normpath(f"/{item.path}").lstrip("/")
        (top / inside).parent.mkdir(parents=True)
        with syscalls.opened(saved / str(index), os.O_PATH | os.O_NOFOLLOW) as fd:
            files.mirror(fd, top / inside, files.Allowance(os.fstat(fd).st_size))
        mounting.bind(top, top, Flag.RDONLY | Flag.NOSUID | Flag.NODEV)
        with_own_root = mounting.clone_mount(top)
        descriptors[item.key] = os.open(inside, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=with_own_root)
    return descriptors


def by_path(external: list[ExternalFile], mounts: Collection[str], staged: Stage) -> dict[str, str]:
    """Return, by key, the paths of those files that are opened again in the new pod.

    Only the snapshot's `mounts` exist at the time when CRIU opens them.
    """
    paths = {}
    for item in external:
        if item.directory:
            # "..data" is a link, and the flags may have O_NOFOLLOW.
            paths[item.key] = f"{nearest(item.path, staged, directory=True)}/."
        elif item.path.startswith("/sys/") and (volume := _volume_of(item.path, staged)) in mounts:
            inside = PurePosixPath(item.path).relative_to(volume)
            if stat.S_ISREG(_mode(staged.places[volume], inside, Resolve.NO_LINKS)):
                paths[item.key] = item.path
    return paths


def _volume_of(path: str, staged: Stage) -> str:
    wanted = PurePosixPath(path)
    return next((str(each) for each in (wanted, *wanted.parents) if str(each) in staged.places), "")


def _mode(volume: Path, inside: PurePosixPath, how: Resolve = Resolve.BENEATH) -> int:
    """Return the mode of a file in a volume, or 0 if it is missing.

    A link that leads out of the volume counts as missing, because its target would be the agent's own file.
    """
    with suppress(OSError), syscalls.opened(volume, os.O_PATH) as top:
        if not inside.parts:  # the volume may be one file
            return os.fstat(top).st_mode
        with syscalls.found(top, str(inside), how | Resolve.NO_MAGIC_LINKS) as fd:
            return os.fstat(fd).st_mode
    return 0


def nearest(path: str, staged: Stage, *, directory: bool = False) -> str:
    """Return the path if the new pod's volume has it, and otherwise its closest ancestor that is there."""
    if not (volume := _volume_of(path, staged)):
        return path
    inside, fits = PurePosixPath(path).relative_to(volume), stat.S_ISDIR if directory else bool
    found = next((each for each in (inside, *inside.parents) if fits(_mode(staged.places[volume], each))), "")
    return str(PurePosixPath(volume, found))
