"""Files and directories that an actor holds in a volume, under names that no other pod has.

CRIU is told that they are external. A file's bytes travel in the snapshot, so a shell reads on in the
script that it began, even after an update. A directory is looked up again in the new pod.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from unpin.sandbox import files, linux
from unpin.sandbox.engine import CheckpointFailed
from unpin.sandbox.linux import Flag
from unpin.sandbox.process import Mount, Process
from unpin.sandbox.stage import GENERATION, Stage, borrowed

LIMIT_BYTES = 128 << 20


@dataclass(frozen=True)
class Held:
    key: str  # as CRIU names an external file
    path: str  # valid in any pod
    directory: bool


def portable(path: str) -> str:
    return GENERATION.sub("/..data", path.removesuffix(" (deleted)"))


def _mount_id(fd: int) -> int:
    return int(Path(f"/proc/self/fdinfo/{fd}").read_text().partition("mnt_id:")[2].split()[0])


def external_key(link: Path) -> str:
    with linux.opened(link, os.O_PATH) as fd:
        return f"file[{_mount_id(fd):x}:{os.fstat(fd).st_ino:x}]"


def _links(process: Process) -> Iterator[Path]:
    with suppress(ProcessLookupError, FileNotFoundError):
        yield from (process.proc / name for name in ("cwd", "root", "exe"))
        yield from (process.proc / "fd").iterdir()
        mapped = {}
        for fields in (line.split(maxsplit=5) for line in process.lines("maps") if line):
            if fields[4] != "0":
                mapped[tuple(fields[3:])] = "-".join(f"{int(end, 16):x}" for end in fields[0].split("-"))
        yield from (process.proc / "map_files" / span for span in mapped.values())


def _belongs_to_the_pod(volume: Mount, path: str, info: os.stat_result) -> bool:
    per_pod = volume.kind == "tmpfs" or "/kubernetes.io~empty-dir/" in volume.root
    return per_pod or info.st_nlink == 0 or bool(GENERATION.search(path))


def survey(init: Process, stage_device: int) -> dict[Held, Path]:
    """What the actor's processes have open, mapped or as a working directory, with a link to each."""
    volumes = {
        m.id: m for m in borrowed(init) if PurePosixPath(m.path).parts[1] not in ("proc", "sys", "dev")
    }
    found = {}
    for link in (link for process in init.family() for link in _links(process)):
        with suppress(ProcessLookupError, FileNotFoundError), linux.opened(link, os.O_PATH) as fd:
            info = os.fstat(fd)
            directory = stat.S_ISDIR(info.st_mode)
            if not directory and not stat.S_ISREG(info.st_mode):
                continue
            volume, path = volumes.get(_mount_id(fd)), os.readlink(link)
            if directory:
                wanted = volume is not None
            else:
                wanted = info.st_dev == stage_device or bool(
                    volume and _belongs_to_the_pod(volume, path, info)
                )
            if wanted:
                found[Held(external_key(link), portable(path), directory)] = link
    return found


def save(held: dict[Held, Path], into: Path) -> None:
    into.mkdir()
    total = 0
    for index, (item, link) in enumerate(held.items()):
        if item.directory:
            continue
        with linux.opened(link, os.O_PATH) as fd:
            total += os.fstat(fd).st_size
            if external_key(Path(f"/proc/self/fd/{fd}")) != item.key:
                raise CheckpointFailed(f"the actor let go of {item.path} while it should have been stopped")
            if total > LIMIT_BYTES:
                raise CheckpointFailed(
                    f"the actor holds {item.path} open in a volume that belongs to its pod, "
                    f"and such files may total {LIMIT_BYTES >> 20} MiB"
                )
            files.mirror(fd, into / str(index))


def reopen(held: list[Held], saved: Path, stage: Stage) -> dict[str, int]:
    """Read-only descriptors for the saved files, by key. Each shows its old path in /proc."""
    descriptors = {}
    for index, item in enumerate(held):
        if item.directory:
            continue
        top = stage.directory / f"held{index}"
        inside = os.path.normpath(f"/{item.path}").lstrip("/")
        (top / inside).parent.mkdir(parents=True)
        with linux.opened(saved / str(index), os.O_PATH | os.O_NOFOLLOW) as fd:
            files.mirror(fd, top / inside)
        linux.bind(top, top, Flag.RDONLY | Flag.NOSUID | Flag.NODEV)
        with_own_root = linux.clone_mount(top)
        descriptors[item.key] = os.open(inside, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=with_own_root)
    return descriptors


def nearest(path: str, stage: Stage) -> str:
    """The path if the new pod's volume has it, and otherwise its closest ancestor that is there."""
    wanted = PurePosixPath(path)
    candidates = [wanted, *wanted.parents]
    volume = next((each for each in candidates if str(each) in stage.places), None)
    if volume is None:
        return path
    place = stage.places[str(volume)]
    return str(next(each for each in candidates if os.path.lexists(place / each.relative_to(volume))))
