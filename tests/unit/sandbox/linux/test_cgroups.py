from unpin.sandbox.linux.cgroups import directories as cgroup_directories
from unpin.sandbox.linux.cgroups import leave_pod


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
