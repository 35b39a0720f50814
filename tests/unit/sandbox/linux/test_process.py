from unpin.sandbox.linux.process import Mount


def test_a_mount_point_may_hold_spaces():
    mount = Mount.parse(r"5 1 0:9 / /my\040files ro,nosuid shared:2 - tmpfs  rw,size=4k")
    assert (mount.path, mount.kind, mount.options) == ("/my files", "tmpfs", ("rw", "size=4k"))
