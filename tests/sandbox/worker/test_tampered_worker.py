"""A tenant has replaced the idle program, or changed its worker through kubectl exec."""

import asyncio
import hashlib
import os
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest

from tests.sandbox.actors import eventually
from unpin.sandbox.engine import LaunchFailed, WorkerRefused
from unpin.sandbox.linux import forking, syscalls
from unpin.sandbox.linux.namespaces import ForeignNamespace
from unpin.sandbox.linux.process import Process
from unpin.sandbox.run.lifecycle import init_of
from unpin.sandbox.worker.confinement import Confinement
from unpin.sandbox.worker.container import Worker

DEFAULTS = {"more_capabilities": ["SETFCAP", "SYS_CHROOT"]}  # a runtime gives these too
CAPABILITIES = "[line for line in open('/proc/self/status') if line.startswith('Cap')]"


def digest(program):
    return hashlib.sha256(program.read_bytes()).hexdigest()[:32]


async def as_an_operation(function):
    """In a process of its own, whose namespaces it may change."""
    await asyncio.to_thread(forking.in_child, function)


def parent_of(actor):
    return int(init_of(actor.run.home).status["PPid"][0])


async def test_only_the_true_idle_program_is_a_worker(actor, worker, paths):
    actor.settings["idle_digest"] = digest(paths.idle)
    snapshot = await (await actor.start(true := worker())).pause()
    replaced = worker(prelude="stay()")
    for launch in (actor.start(replaced), actor.resume(replaced, snapshot)):
        with pytest.raises(WorkerRefused, match="not unpin's idle program"):
            await launch
    assert not Process(replaced.pid).children()
    await actor.resume(true, snapshot)

    actor.settings["idle_digest"] = ""  # a worker of the first release
    await actor.move(replaced)
    assert await actor.ask("6 * 7") == 42


async def test_a_huge_program_is_not_read_to_its_end(actor, worker, paths, tmp_path):
    (huge := tmp_path / "huge").write_bytes(paths.idle.read_bytes() + bytes(9 << 20))
    huge.chmod(0o755)
    actor.settings["idle_digest"] = digest(huge)
    with pytest.raises(WorkerRefused, match="not unpin's idle program"):
        await actor.start(worker(idle=huge))


@pytest.mark.parametrize(("flags", "kind"), [("0", "user"), ("NEWNS", "mount"), ("NEWNET", "network")])
async def test_a_namespace_of_the_tenants_making_is_refused(actor, worker, paths, flags, kind):
    actor.settings["idle_digest"] = digest(paths.idle)
    with pytest.raises(WorkerRefused, match=f"a {kind} namespace of its own making"):
        await actor.start(worker(prelude=f"unshare({flags})", **DEFAULTS))


async def test_a_move_after_the_check_changes_no_mount_and_gives_no_capability(worker, paths):
    prelude = """
        def move(*_):
            unshare(NEWNS)
            call("mount", "forged", "/etc", "tmpfs", 0, None)
            print("moved", flush=True)
        signal.signal(signal.SIGUSR1, move)
        stay()"""
    pod = worker(prelude=prelude, **DEFAULTS)

    def launch():
        checked = Worker.find(pod.id, None, paths)
        os.kill(pod.pid, signal.SIGUSR1)
        while "moved" not in pod.output():
            time.sleep(0.01)
        (hosts,) = checked.mounts.clone([checked.mounts.by_path["/etc/hosts"]]).values()
        assert pod.address in Path(f"/proc/self/fd/{hosts}").read_text()
        with pytest.raises(ForeignNamespace):
            Confinement.of(checked.idle, paths.step_timeout)

    await as_an_operation(launch)


async def test_a_chroot_hides_no_mount(actor, worker):
    await actor.start(worker(prelude="os.chroot('/srv')", config={"word": "a"}, **DEFAULTS))
    assert await actor.ask("""
        Path('/config/word').read_text(), Path('/proc/keys').read_text(), os.access('/proc/sys/vm', os.W_OK)
    """) == ["a", "", False]


async def test_layers_come_only_from_an_overlay_that_the_runtime_mounted(actor, worker, static_image):
    prelude = f"""
        call("mount", "tmpfs", "/tmp", "tmpfs", 0, None)
        for name in ("{static_image[0]}", "/tmp/upper/proc", "/tmp/upper/dev", "/tmp/work", "/tmp/root"):
            os.makedirs(name)
        options = "lowerdir={static_image[0]},upperdir=/tmp/upper,workdir=/tmp/work"
        call("mount", "overlay", "/tmp/root", "overlay", 0, options)
        for name in ("/proc", "/dev"):
            call("mount", name, "/tmp/root" + name, None, BIND | REC, None)
        os.chdir("/tmp/root")
        call("pivot_root", ".", ".")
        call("umount2", ".", 2)
        os.chdir("/")"""
    pod = worker(prelude=prelude, more_capabilities=["SYS_ADMIN"])
    with pytest.raises(WorkerRefused, match="not one that the container runtime mounted"):
        await actor.start(pod, "/counter")  # which only the node has, under that path


@pytest.mark.parametrize("path", ["proc", "sys"])
async def test_a_worker_whose_masks_were_moved_is_refused(actor, worker, python_image, tmp_path, path):
    (layer := tmp_path / "layer").mkdir()
    os.mknod(layer / path, stat.S_IFCHR)  # a whiteout: a directory of the image could not be renamed
    pod = worker([layer, *python_image], **DEFAULTS)
    pod.leave_running(f"""
        unshare(NEWNS)
        root = os.open("/", os.O_PATH)
        call("mount", "tmpfs", "/tmp", "tmpfs", 0, None)
        os.chdir("/tmp")
        call("pivot_root", ".", ".")
        call("umount2", ".", 2)
        os.rename("{path}", "moved", src_dir_fd=root, dst_dir_fd=root)  # no longer a mount point here
        stay()""")
    with pytest.raises(WorkerRefused, match=f"/{path} is not where the container runtime put it"):
        await actor.start(pod)


async def test_a_mount_that_is_swapped_for_a_link_after_the_check_is_not_followed(worker, paths, tmp_path):
    (volume := tmp_path / "volume").mkdir()
    pod = worker(volumes={"/a/sys": volume})

    def launch():
        mounts = Worker.find(pod.id, None, paths).mounts
        pod.execute("mv /a /b; ln -s / /a")
        with pytest.raises(WorkerRefused, match="/a/sys is not where"):
            mounts.clone([mounts.by_path["/a/sys"]])

    await as_an_operation(launch)


async def test_a_volume_under_a_later_one_is_no_reason_to_refuse(actor, worker, tmp_path):
    for name in ("first", "second/sub"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "first/hidden").touch()
    await actor.start(worker(volumes={"/data/sub": tmp_path / "first", "/data": tmp_path / "second"}))
    await actor.ask("0")
    await actor.move(worker(volumes={"/data/sub": tmp_path / "first", "/data": tmp_path / "second"}))
    assert await actor.ask("os.listdir('/data/sub')") == []


async def test_no_volume_takes_the_place_of_the_init(actor, worker, python_image, tmp_path):
    (own := tmp_path / "own").write_text("#!/bin/sh\nexit 9\n")
    own.chmod(0o755)
    await actor.start(worker(volumes={"/.unpin-init": own}))
    assert await actor.ask("6 * 7") == 42

    (layer := tmp_path / "layer").mkdir()
    (layer / "link").symlink_to("/")
    pod = worker([layer, *python_image], volumes={"/a/.unpin-init": own})
    pod.execute("rm /link; mv /a /link")
    with pytest.raises(LaunchFailed, match="where the actor has a symbolic link"):
        await actor.start(pod)


async def test_the_working_directory_does_not_lead_through_proc(actor, worker, python_image, tmp_path):
    (tmp_path / "layer/proc/self/root").mkdir(parents=True)
    (tmp_path / "layer/link").symlink_to("/proc/self/root")
    prelude = "os.unlink('/link'); os.mkdir('/link'); os.chdir('/link')"
    with pytest.raises(LaunchFailed, match="/link: Too many levels of symbolic links"):
        await actor.start(worker([tmp_path / "layer", *python_image], prelude=prelude))


async def test_the_agent_writes_through_no_link_in_dev(actor, worker, tmp_path):
    (nodes_file := tmp_path / "of-the-node").write_text("untouched")
    (pod := worker()).execute(f"ln -s {nodes_file} /dev/.unpin-label")
    actor.settings["slots"] = 2
    await actor.start(pod)
    assert await actor.ask("Path('/dev/.unpin-label').read_text()") == "[alice] "
    assert nodes_file.read_text() == "untouched"


@pytest.mark.parametrize("make", ["ln -s /proc/self/oom_score_adj /dev/null", "mknod /dev/null c 1 5"])
async def test_root_opens_nothing_else_as_dev_null(actor, worker, make):
    (pod := worker(masked=[])).execute(f"rm /dev/null; {make}")
    with pytest.raises(LaunchFailed, match="/dev/null"):
        await actor.start(pod)


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("/etc/hosts", "os.truncate('/etc/hosts', 200 << 20)"),
        ("/etc/hosts", "signal.signal(29, signal.SIG_IGN); fcntl.fcntl(os.open('/etc/hosts', 2), 1024, 1)"),
        ("/dev", "for number in range(11_000): os.symlink('x', f'/dev/{number}')"),
        ("/dev", "os.makedirs('/dev' + '/x' * 100)"),
    ],
    ids=["huge", "leased", "many", "deep"],
)
async def test_a_file_that_is_endless_or_would_block_is_refused(actor, worker, path, code):
    (pod := worker()).leave_running(f"{code}\nstay()")
    with pytest.raises(WorkerRefused, match=f"{path} cannot be copied"):
        await actor.start(pod)


@pytest.mark.parametrize(
    "target", ["os.open('/file', os.O_CREAT | os.O_RDWR)", "os.open('/fifo', os.O_RDWR)", None]
)
async def test_output_goes_only_into_a_pipe(actor, worker, target):
    prelude = "os.mkfifo('/fifo')\n" + (f"os.dup2({target}, 1)" if target else "os.close(1)")
    await actor.start(pod := worker(prelude=prelude))
    await actor.ask("print('text', flush=True)")
    await actor.logged("text")
    assert os.readlink(init_of(actor.run.home).proc / "fd/1").startswith("pipe:")
    assert pod.execute("cat /file 2>/dev/null || true") == ""


async def test_an_endless_environment_is_refused(actor, worker):
    prelude = """
        at = ctypes.addressof(huge := ctypes.create_string_buffer(16 << 20))
        layout = struct.pack("12QIi", at, at + 1, *[at] * 8, at + len(huge), 0, 0, -1)
        call("prctl", 35, 14, layout, len(layout), 0)  # PR_SET_MM_MAP
        stay()"""
    with pytest.raises(WorkerRefused, match="an environment of over"):
        await actor.start(worker(prelude=prelude))


async def test_a_tenants_seccomp_filter_cannot_fake_the_dropping_of_privileges(actor, worker):
    prelude = """
        capset = {"x86_64": 126, "aarch64": 91}[os.uname().machine]
        steps = [(0x20, 0, 0, 0), (0x15, 0, 1, capset), (6, 0, 0, 0x50000), (6, 0, 0, 0x7FFF0000)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        call("prctl", 38, 1, 0, 0, 0)
        call("prctl", 22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0)"""
    await actor.start(pod := worker(prelude=prelude))
    expected = [f"{line}\n" for line in Process(pod.pid).lines("status") if line.startswith("Cap")]
    assert await actor.ask(CAPABILITIES) == expected


async def test_a_confined_process_cannot_be_traced_before_it_executes(worker, paths):
    pod = worker()

    def confine():
        Confinement.of(Process(pod.pid), paths.step_timeout).prepare()()
        assert syscalls.call("prctl", 3, 0, 0, 0, 0) == 0, "it is dumpable"

    await as_an_operation(confine)


async def test_a_traced_idle_process_is_refused(actor, worker):
    (pod := worker(restricted=True)).leave_running("call('ptrace', 0x4206, 1, 0, 0)\nstay()")
    with pytest.raises(WorkerRefused, match="tracing"):
        await actor.start(pod)


async def test_an_idle_process_that_cannot_be_stopped_is_refused(impatient, worker):
    prelude = """
        clone = {"x86_64": 56, "aarch64": 220}[os.uname().machine]
        call("syscall", clone, 0x4000 | signal.SIGCHLD, 0, 0, 0, 0) or stay()  # the parent waits as in vfork"""
    with pytest.raises(WorkerRefused, match="does not stop"):
        await impatient.start(worker(prelude=prelude, restricted=True))


async def test_a_launch_that_is_stopped_in_the_worker_ends_and_keeps_no_lock(impatient, worker):
    launch = impatient.launch(pod := worker(), ["sleep", "600"])
    await asyncio.to_thread(subprocess.run, pod.runc("pause"), check=True)
    try:
        with pytest.raises(WorkerRefused, match="stopped a process that the agent started"):
            await impatient.engine.start(launch)
        await asyncio.wait_for(impatient.engine.discard(launch.home), 20)
    finally:
        await asyncio.to_thread(subprocess.run, pod.runc("resume"), check=True)


async def test_a_lock_on_a_cgroup_file_holds_up_no_launch(actor, worker):
    (pod := worker()).leave_running("""
        for path in Path("/sys/fs/cgroup").glob("*/cgroup.procs"):
            if "0" not in path.read_text().split():  # it has only this container's processes
                fcntl.lockf(os.open(path, os.O_RDONLY), fcntl.LOCK_SH)
        stay()""")
    await asyncio.wait_for(actor.start(pod), 20)
    assert await actor.ask("6 * 7") == 42


async def test_a_child_that_poses_as_an_init_is_no_actor(actor, worker):
    launch = actor.launch(pod := worker(**DEFAULTS), ["sleep", "600"])
    pod.leave_running(f"""
        if os.fork():
            time.sleep(600)
        unshare(NEWNS | NEWPID)
        if os.fork():
            os._exit(0)
        call("mount", "unpin:{launch.run_id}", "/tmp", "tmpfs", 0, None)
        os.chroot("/tmp")
        stay()""")
    (posing,) = await eventually(lambda: asyncio.to_thread(Process(pod.pid).children))

    actor.run = await actor.engine.start(launch)

    assert init_of(actor.run.home).pid != posing


async def test_a_cgroup_with_another_containers_id_does_not_make_it_that_worker(actor, worker):
    victim, other = worker(), worker()
    (forged := other.cgroup("") / f"named-{victim.id}").mkdir()
    (forged / "cgroup.procs").write_text(str(other.pid))
    await actor.start(victim)
    assert parent_of(actor) == victim.pid


async def test_pid_1_of_a_deeper_namespace_is_not_the_idle_process(actor, worker):
    pod = worker()
    enter = ["nsenter", f"--target={pod.pid}", "--pid", "unshare", "--pid", "--fork"]
    command = await asyncio.create_subprocess_exec(*enter, "sh", "-c", "echo; exec cat", stdin=-1, stdout=-1)
    await command.stdout.readline()
    pod.cgroup("cgroup.procs").write_text(str(list(Process(command.pid).family())[-1].pid))
    try:
        await actor.start(pod)
        assert parent_of(actor) == pod.pid
    finally:
        await command.communicate(b"")
