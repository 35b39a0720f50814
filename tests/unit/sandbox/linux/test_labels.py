from types import SimpleNamespace

import pytest

from unpin.sandbox.engine import LaunchFailed
from unpin.sandbox.linux import labels
from unpin.sandbox.linux.process import Mount

CONTEXT = "system_u:object_r:container_file_t:s0:c1,c2"


@pytest.mark.parametrize(
    ("file", "text", "label"),
    [
        ("apparmor/current", "crio-default (enforce)\n", "apparmor:crio-default"),
        ("apparmor/current", "a//&unconfined (mixed)\n", "apparmor:a//&unconfined"),
        ("apparmor/current", "runc (unconfined)\n", "apparmor:runc"),
        ("apparmor/current", "unconfined\n", ""),
        (
            "current",
            "system_u:system_r:container_t:s0:c1,c2\0",
            "selinux:system_u:system_r:container_t:s0:c1,c2",
        ),
        ("current", "kernel\0", ""),
        ("other", "", ""),
    ],
)
def test_a_label_is_read_as_criu_takes_it(tmp_path, file, text, label):
    (tmp_path / "attr/apparmor").mkdir(parents=True)
    (tmp_path / "attr" / file).write_text(text)
    assert labels.label_of(SimpleNamespace(proc=tmp_path)) == label


@pytest.mark.parametrize(
    ("found", "wanted", "confined"),
    [
        ("apparmor:a//&unconfined", "apparmor:a", True),
        ("apparmor:a", "apparmor:a//&unconfined", True),
        ("apparmor:b//&a", "apparmor:a", True),
        ("apparmor:a", "apparmor:a//&b", False),
        ("", "apparmor:a", False),
        ("selinux:u:r:container_t:s0:c1,c3", "selinux:u:r:container_t:s0:c1,c2", False),
    ],
)
def test_a_stack_of_profiles_confines_as_each_of_them_does(found, wanted, confined):
    assert labels.confines_as(found, wanted) == confined


def test_a_context_keeps_its_comma():
    root = Mount.parse(f'5 1 0:9 / / rw - overlay overlay rw,context="{CONTEXT}",lowerdir=a:b')
    assert root.options == ("rw", f'context="{CONTEXT}"', "lowerdir=a:b")
    assert labels.file_context(root) == CONTEXT


@pytest.mark.parametrize("old", ["size=4k", "seclabel,size=4k", 'context="u:r:t:s0:c8,c9",size=4k'])
def test_a_mount_takes_the_new_context_or_none(old):
    assert labels.mount_options(old, CONTEXT) == f'size=4k,context="{CONTEXT}"'
    assert labels.mount_options(old, "") == "size=4k"


def test_a_change_of_context_that_a_seccomp_filter_fakes_is_noticed(tmp_path, monkeypatch):
    (tmp_path / "current").touch()
    monkeypatch.setattr(labels, "_OWN", tmp_path)
    take = labels.prepare_to_take(f"selinux:{CONTEXT}")
    with monkeypatch.context() as filtered, pytest.raises(LaunchFailed, match="seccomp filter"):
        filtered.setattr(labels.os, "write", lambda *_: 0)
        take()
