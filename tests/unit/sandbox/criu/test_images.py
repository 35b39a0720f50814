import struct

import pytest

from unpin.sandbox.criu import images
from unpin.sandbox.criu.images import Image
from unpin.sandbox.criu.messages import FileEntry, MountEntry
from unpin.sandbox.engine import SandboxError

# Fields 20 to 23, which the agent does not know: one of each wire type.
UNKNOWN = b"\xa0\x01\x07" + b"\xa9\x01eight..." + b"\xb2\x01\x02\xff\xfe" + b"\xbd\x01four"


def nested(number, payload):
    return bytes([number << 3 | 2, len(payload)]) + payload


def image(*entries):
    return b"MAGICtwo" + b"".join(struct.pack("=I", len(entry)) + entry for entry in entries)


def watch_on(path):
    handle = nested(4, path) + UNKNOWN
    return nested(13, nested(5, nested(7, handle) + UNKNOWN) + UNKNOWN) + UNKNOWN


def test_an_edit_keeps_unknown_fields_at_every_depth_and_names_that_are_not_utf_8():
    files = Image.parse(image(UNKNOWN, watch_on(b"./a\xff")), FileEntry)
    images.move_watches(files, lambda path: f"/new{path}")
    assert bytes(files) == image(UNKNOWN, watch_on(b"/new/a\xff"))


@pytest.mark.parametrize(
    ("paths", "after"),
    [({}, nested(6, b"key") + b"\x48\x01"), ({"key": "/sys/a"}, nested(6, b"/sys/a"))],
)
def test_an_external_file_loses_its_checks_and_others_keep_theirs(paths, after):
    checked = b"\x40\x05\x48\x01\x50\x06\x58\x01\x58\x02"  # size, external, mode and a build id
    other = nested(3, nested(6, b"other") + checked)
    files = Image.parse(image(nested(3, nested(6, b"key") + checked + UNKNOWN), other), FileEntry)
    images.place_external_files(files, {"key"}, paths)
    assert bytes(files) == image(nested(3, after + UNKNOWN), other)


def test_mounts_are_dropped_and_given_new_options_by_path():
    def mount(path, options):
        return nested(7, path) + nested(9, options) + UNKNOWN

    mounts = Image.parse(image(mount(b"/a", b"x"), mount(b"/b", b"x"), mount(b"/c", b"x")), MountEntry)
    images.drop_mounts(mounts, {"/a"})
    images.change_mount_options(mounts, {"/b"}, lambda options: f"{options},y")
    assert bytes(mounts) == image(mount(b"/b", b"x,y"), mount(b"/c", b"x"))


@pytest.mark.parametrize("data", [image(b"\x1a\x7f"), image(UNKNOWN) + b"\x01"])
def test_a_malformed_image_is_refused(data):
    with pytest.raises(SandboxError, match="cannot be read"):
        Image.parse(data, FileEntry)
