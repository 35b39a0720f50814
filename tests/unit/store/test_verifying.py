import errno
import os

import pytest

from tests.unit.store.trees import KEY, MIB, flip, needs_root, noise, odd_tree, privileged_tree, put
from unpin.api.agent import Holding
from unpin.store import CopyMissingError, DamagedError, RefusedError


def swap_for_symlink(root):
    (root / "dir").rename(root.parent / "moved")
    (root / "dir").symlink_to("../moved")


def break_hard_link(root):
    content = (root / "hard").read_bytes()
    (root / "hard").unlink()
    (root / "hard").write_bytes(content)


CHANGES = {
    "first byte": (lambda root: flip(root / "-rf", 0), "content of one of"),
    "last byte": (lambda root: flip(root / "sparse", 20 * MIB + 2), "content of .*'sparse'"),
    "byte in a hole": (lambda root: flip(root / "sparse", 4 * MIB), "content of 'sparse'"),
    "added": (lambda root: (root / "dir/empty/new").touch(), "'dir/empty/new' is not in the manifest"),
    "added last": (lambda root: (root / os.fsdecode(b"\xff\xff")).touch(), "is not in the manifest"),
    "removed": (lambda root: (root / "dir/size-0").unlink(), "'dir/size-0' is missing"),
    "mode": (lambda root: (root / "dir/size-1").chmod(0o751), "'dir/size-1' differs .* mode"),
    "root's mode": (lambda root: root.chmod(0o777), "'.' differs .* mode"),
    "grown": (lambda root: os.truncate(root / "dir/size-1", 2), "size"),
    "directory": (swap_for_symlink, "'dir' differs"),
    "hard link": (break_hard_link, "'hard' differs"),
    "all gone": (lambda root: root.rename(root.parent / "moved"), "No such file"),
}


@pytest.mark.parametrize(("change", "message"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_caught_named_and_remembered(store, reopen, change, message):
    copy = put(store, odd_tree)
    assert store.verify("team", "s1", copy.digest) == copy
    change(copy.path)
    with pytest.raises(DamagedError, match=message) as caught:
        store.verify("team", "s1", copy.digest)
    for damaged in (store.get("team", "s1"), reopen().get("team", "s1")):
        assert (damaged.state, damaged.message) == (Holding.DAMAGED, str(caught.value))


@needs_root
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda root: os.lchown(root / "link", 9, 8), "uid"),
        (lambda root: os.removexattr(root / "opaque", "trusted.overlay.opaque"), "xattrs"),
    ],
)
def test_a_changed_owner_or_attribute_is_caught(store, change, message):
    copy = put(store, privileged_tree)
    change(copy.path)
    with pytest.raises(DamagedError, match=message):
        store.verify("team", "s1", copy.digest)


def test_a_flipped_byte_in_the_list_of_files_is_caught(store):
    copy = put(store, {"a": noise(10)})
    flip(copy.path.parent / "manifest", (copy.path.parent / "manifest").stat().st_size - 1)
    with pytest.raises(DamagedError, match="signature"):
        store.verify("team", "s1", copy.digest)


@pytest.mark.parametrize(("namespace", "id"), [("other", "s1"), ("team", "s2")])
def test_a_copy_counts_only_under_the_name_it_was_signed_for(store, reopen, namespace, id):
    copy = put(store, {"a": b"a"})
    copy.path.parent.rename(copy.path.parent.with_name(f"{namespace}.{id}"))
    with pytest.raises(DamagedError, match="another namespace or snapshot"):
        reopen().verify(namespace, id, copy.digest)


def test_adopted_files_are_never_restorable(store):
    copy = put(store, {"a": b"a"}, origin=None)
    with pytest.raises(RefusedError, match="adopted"):
        store.verify("team", "s1", copy.digest)
    assert store.verify("team", "s1", copy.digest, restorable=False) == copy


@pytest.mark.parametrize("digest", ["", "blake3:00"])
def test_asking_for_another_digest_does_not_harm_the_copy(store, digest):
    copy = put(store, {"a": b"a"})
    with pytest.raises(RefusedError, match="digest"):
        store.verify("team", "s1", digest)
    assert store.copies() == [copy]


def test_a_missing_copy_is_named(store):
    with pytest.raises(CopyMissingError, match="team/s1"):
        store.verify("team", "s1", "blake3:00")


def test_a_lack_of_memory_is_not_damage(store, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOMEM, "out of memory")

    copy = put(store, {"a": b"a"})
    monkeypatch.setattr(os, "preadv", fail)
    with pytest.raises(OSError, match="out of memory"):
        store.verify("team", "s1", copy.digest)
    assert store.copies() == [copy]


def test_a_copy_is_usable_whenever_its_key_is_known(store, reopen):
    copy = put(store, {"a": b"a"})
    with pytest.raises(DamagedError, match="unknown key"):
        reopen([b"new"]).verify("team", "s1", copy.digest)
    assert reopen([b"new", KEY]).verify("team", "s1", copy.digest) == copy
