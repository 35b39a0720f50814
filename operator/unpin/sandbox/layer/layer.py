"""Makes a run's layer, measures it, and saves it in a snapshot.

The first release kept a layer as a directory. Its runs still have one, and its snapshots become images here.
"""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from unpin.sandbox.changes.saver import Saver
from unpin.sandbox.engine import FilesDamaged, SandboxError
from unpin.sandbox.layer import backing, ext4, packing
from unpin.sandbox.layer.geometry import Span
from unpin.sandbox.linux import files, loop, mounting
from unpin.sandbox.linux.loop import Device

FORMAT = 2  # of a snapshot with an image. One with a directory has format 1

_IMAGE, _DEVICE = "layer.ext4", "layer.device"  # the second is a link, whose text is the device's number
_TREE_IN_HOME, _TREE_IN_SNAPSHOT = "upper", "layer"


def is_image(home: Path) -> bool:
    return (home / _IMAGE).exists()


def make(home: Path, limit: int, snapshot: Path | None, place: Path) -> None:
    """Make the layer, empty or from a snapshot, and mount it at `place`. It has the directories of an overlay."""
    image, size = home / _IMAGE, ext4.size_for(limit)
    is_packed = snapshot is not None and (snapshot / packing.MAP).exists()
    if snapshot and is_packed:
        packing.unpack(snapshot, image)
        if image.stat().st_size < size:
            ext4.grow(image, size)
    else:
        ext4.make(image, size)
    with loop.attached(image, ext4.BLOCK) as device, ext4.mounted(device) as mount:
        (home / _DEVICE).symlink_to(str(device.number))
        backing.begin(image, mount)
        mounting.attach_new(mount, place)
        if snapshot and not is_packed:
            files.copy_sealed(snapshot / _TREE_IN_SNAPSHOT, place / "upper")
        for name in ("upper", "work"):
            (place / name).mkdir(exist_ok=True)
        with suppress(FileNotFoundError):  # the mark of a volatile overlay, which forbids another mount
            shutil.rmtree(place / "work/work/incompat")


@contextmanager
def in_use(home: Path) -> Iterator[tuple[Device, int] | None]:
    """Give the image's device and a mount of it, or None if no process has it mounted any more."""
    with ExitStack() as stack:
        device = None
        if (link := home / _DEVICE).is_symlink():
            device = stack.enter_context(loop.found(home / _IMAGE, int(os.readlink(link))))
        if device and ext4.has_failed(device):  # older kernels then refuse another mount that can write
            raise FilesDamaged(packing.DAMAGED)
        yield (device, stack.enter_context(ext4.mounted(device))) if device else None


@contextmanager
def _of_a_live_actor(home: Path) -> Iterator[tuple[Device, int]]:
    with in_use(home) as found:
        if not found:
            raise SandboxError("the actor has ended")
        yield found


def tend(home: Path, limit: int) -> None:
    """Hold an image to its limit and to the node's room."""
    with _of_a_live_actor(home) as (device, mount):
        backing.tend(home / _IMAGE, device, mount, limit)


def size_of_image(home: Path) -> int:
    with _of_a_live_actor(home) as (_, mount):
        return backing.used(mount)


def size_of_tree(home: Path) -> int:
    # du copes with any depth. It complains of files that vanish under it, and still gives the total.
    du = subprocess.run(["du", "-sxB1", "."], cwd=home / _TREE_IN_HOME, capture_output=True, check=False)
    return int(du.stdout.split()[0] if du.stdout else 0)


def save(home: Path, snapshot: Path, saver: Saver | None = None) -> None:
    """Write the layer to a snapshot, as it is at one moment. Whoever writes to an image waits meanwhile."""
    if not is_image(home):
        files.copy_live(home / _TREE_IN_HOME, snapshot / _TREE_IN_SNAPSHOT)
        return
    with _unchanging(home):
        packing.pack(home / _IMAGE, snapshot, saver)


def spans_in_use(home: Path) -> list[Span]:
    """Return the parts of an image that `save` would write just now. Writers wait only while it is flushed."""
    if not is_image(home):
        return []
    with _of_a_live_actor(home) as (_, mount):
        ext4.flush(mount)  # which leaves less for the time in which they wait
    with _unchanging(home):
        return packing.spans_in_use(home / _IMAGE)


def save_draft(home: Path, draft: Path, spans: list[Span], saver: Saver) -> None:
    """Write these parts of an image as `save` would, though they may change meanwhile."""
    if spans:
        packing.write_blocks(home / _IMAGE, spans, draft, saver)


@contextmanager
def _unchanging(home: Path) -> Iterator[None]:
    with in_use(home) as found, ExitStack() as stack:
        if found:
            try:
                stack.enter_context(ext4.frozen(found[1]))
            except OSError as error:
                with suppress(
                    OSError
                ):  # ext4 counts the failure only at the next change, and `tend` goes by that
                    os.utime(".", dir_fd=found[1])
                raise FilesDamaged(f"{packing.DAMAGED}: {error.strerror}") from None
        yield


def thaw(home: Path) -> None:
    """Undo a `save` whose process was killed."""
    with suppress(FilesDamaged), in_use(home) as found:
        if found:
            ext4.thaw(found[1])
