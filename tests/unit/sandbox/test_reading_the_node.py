import pytest

from unpin.sandbox.cgroups import directories as cgroup_directories
from unpin.sandbox.cgroups import leave_pod
from unpin.sandbox.command import expand
from unpin.sandbox.held import portable
from unpin.sandbox.machine import describe
from unpin.sandbox.process import Mount


@pytest.mark.parametrize(
    ("word", "expanded"),
    [("$(A)-$(A)", "$(B)-$(B)"), ("$$(A)", "$(A)"), ("$$$(B)", "$b"), ("$(C) $A $(A $", "$(C) $A $(A $")],
)
def test_references_expand_once_as_in_kubernetes(word, expanded):
    assert expand([word], {"A": "$(B)", "B": "b"}) == [expanded]


def test_only_instructions_that_every_core_has_are_features():
    machine = describe("x86_64", "flags\t: sse2 hypervisor avx2 ibrs avx512f\nflags\t: sse2 avx2 ibrs\n")
    assert (machine.architecture, machine.cpu_features) == ("amd64", "avx2 sse2")
    machine = describe("aarch64", "Features\t: fp asimd evtstrm\n")
    assert (machine.architecture, machine.cpu_features) == ("arm64", "asimd fp")


def test_cgroup_v2_has_one_directory(tmp_path):
    (tmp_path / "cgroup.controllers").touch()
    assert cgroup_directories(["0::/pods/a:b.scope"], tmp_path) == [tmp_path / "pods/a:b.scope"]


def test_cgroup_v1_has_one_for_each_mounted_hierarchy(tmp_path):
    for name in ("cpu,cpuacct", "systemd"):
        (tmp_path / name).mkdir()
    lines = ["3:cpu,cpuacct:/a", "2:name=systemd:/b", "1:rdma:/c", "0::/d"]
    assert cgroup_directories(lines, tmp_path) == [tmp_path / "cpu,cpuacct/a", tmp_path / "systemd/b"]


def test_under_cgroup_v2_a_pod_is_left_for_a_sibling_and_no_other_cgroup_is(tmp_path):
    pod = tmp_path / "kubepods-burstable-pod11c45509_0655_4c4f_888a_f1b7f66f43bf.slice"
    pod.mkdir()
    leave_pod([pod / "cri-containerd-1.scope", tmp_path / "user.slice/session.scope"])
    assert list(tmp_path.rglob("cgroup.procs")) == [tmp_path / "unpin-checkpoints/cgroup.procs"]


def test_a_container_that_crun_put_one_level_deeper_is_left_too(tmp_path):
    pod = tmp_path / "kubepods-pod11c45509_0655_4c4f_888a_f1b7f66f43bf.slice"
    pod.mkdir()
    leave_pod([pod / "crio-1.scope/container"])
    assert list(tmp_path.rglob("cgroup.procs")) == [tmp_path / "unpin-checkpoints/cgroup.procs"]


def test_a_mount_point_may_hold_spaces():
    mount = Mount.parse(r"5 1 0:9 / /my\040files ro,nosuid shared:2 - tmpfs  rw,size=4k")
    assert (mount.path, mount.kind, mount.options) == ("/my files", "tmpfs", ("rw", "size=4k"))


def test_a_path_in_a_config_map_loses_its_generation():
    assert portable("/c/..2026_01_02_03_04_05.678/sub/a (deleted)") == "/c/..data/sub/a"
