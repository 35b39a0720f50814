import os

import pytest

from unpin.sandbox.criu.external_files import LIMIT_BYTES
from unpin.sandbox.engine import CheckpointFailed

SCRIPT = """
n=0
until [ -e /tmp/go ]; do n=$((n + 1)); echo waiting; sleep 0.05; done
"""
# Beyond what a shell reads ahead, so that it must come back to the file after the move.
PADDING = "# padding\n" * 3000


@pytest.mark.parametrize("path", ["/config/run.sh", "/usr/local/bin/run.sh"])
@pytest.mark.parametrize("updated", [False, True])
async def test_a_shell_finishes_the_script_that_it_began(actor, worker, path, updated):
    def pod(ending):
        config = {"run.sh": f"{SCRIPT}{PADDING}echo {ending}"}
        return worker(config=config, sub_paths={"/usr/local/bin/run.sh": "run.sh"}, restricted=True)

    await actor.start(first := pod("original"), "sh", path)
    await actor.logged("waiting")
    if updated:
        first.config.update({"run.sh": "echo updated"})
    for _ in range(2):
        await actor.move(pod("replacement, which is longer"))
        await actor.logged("waiting")
    await actor.engine.execute(actor.run, ["touch", "/tmp/go"], 10)
    ending = await actor.engine.wait(actor.run)
    assert (ending.status, ending.message.split()[-1]) == (0, "original")


@pytest.mark.parametrize("updated", [False, True])
async def test_held_files_keep_their_bytes_and_paths_lead_to_the_new_pod(actor, worker, updated):
    def pod(text):
        return worker(config={"sub/word": text}, sub_paths={"/etc/sub": "sub"})

    await actor.start(first := pod("old"))
    await actor.ask("""
        f = open("/config/sub/word"); mapped = mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ)
        directory = os.open("/etc/sub", os.O_RDONLY); hosts = open("/etc/hosts")
        os.chdir("/config/sub")""")
    if updated:
        first.config.update({"sub/word": "newer"})
        assert await actor.ask("Path('/config/sub/word').read_text()") == "newer"
    for _ in range(2):
        await actor.move(last := pod("newest"))
    assert await actor.ask("""
        mapped[:].decode(), f.read(), Path("word").read_text(), os.stat("word", dir_fd=directory).st_size
    """) == ["old", "old", "newest", 6]
    assert first.address in await actor.ask("hosts.read()")
    assert last.address in await actor.ask("Path('/etc/hosts').read_text()")
    assert await actor.ask("open(f'/proc/self/fd/{f.fileno()}', 'w')") == "EROFS"


async def test_a_working_directory_that_the_new_volume_lacks_becomes_its_parent(actor, worker):
    await actor.start(worker(config={"sub/word": "a"}))
    await actor.ask("os.chdir('/config/sub')")
    await actor.move(worker(config={"other": "b"}))
    assert await actor.ask("os.listdir()") == ["other"]


async def test_a_program_that_runs_from_a_volume_moves(actor, worker, static_image):
    config = {"counter": (static_image[0] / "counter").read_bytes()}
    await actor.start(worker(config=config), "/config/counter")
    for count in "12":
        assert await actor.request() == count
        await actor.move(worker(config=config))
    assert await actor.request() == "3"


async def test_watches_on_a_volume_see_the_new_pods_updates(actor, worker):
    await actor.start(worker(config={"word": "a"}))
    await actor.ask("""
        libc = ctypes.CDLL(None); DELETE_SELF, MOVED_TO = 0x400, 0x80
        on_file, on_volume = libc.inotify_init(), libc.inotify_init()
        libc.inotify_add_watch(on_file, b"/config/word", DELETE_SELF)
        libc.inotify_add_watch(on_volume, b"/config", MOVED_TO)""")
    await actor.move(second := worker(config={"word": "b"}))
    second.config.update({"word": "c"})
    assert await actor.ask("b'..data' in os.read(on_volume, 999), len(os.read(on_file, 999)) > 0") == [
        True,
        True,
    ]


async def test_a_file_in_a_nodes_volume_travels(actor, worker, tmp_path):
    for name in ("here/sub", "there"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "here/sub/word").write_text("only here")
    (tmp_path / "there/sub").write_text("not a directory")
    await actor.start(worker(volumes={"/data": tmp_path / "here"}))
    await actor.ask("os.chdir('/data/sub'); f = open('word', 'rb', 0)\nf.read(5).decode()")
    for _ in range(2):
        await actor.move(worker(volumes={"/data": tmp_path / "there"}))
    assert await actor.ask("f.read().decode(), os.getcwd()") == ["here", "/data"]


@pytest.mark.parametrize("name", ["large", "fifo"])
async def test_what_cannot_travel_from_a_volume_fails_the_pause_by_name(actor, worker, tmp_path, name):
    (volume := tmp_path / "volume").mkdir()
    os.mkfifo(volume / "fifo")
    (volume / "large").touch()
    os.truncate(volume / "large", LIMIT_BYTES + 1)
    await actor.start(worker(volumes={"/data": volume}))
    await actor.ask(f"os.open('/data/{name}', os.O_RDONLY | os.O_NONBLOCK)")
    with pytest.raises(CheckpointFailed, match=f"holds /data/{name} open"):
        await actor.pause()
    assert await actor.ask("1 + 1") == 2


async def test_a_file_under_sys_is_the_new_nodes_or_else_keeps_its_bytes(actor, worker):
    await actor.start(worker())
    await actor.ask("""
        cgroups = Path("/sys/fs/cgroup"); address = Path("/sys/class/net/eth0/address")
        procs = open(next(p for p in [cgroups / "memory", cgroups] if p.exists()) / "cgroup.procs", "rb", 0)
        mac = open(address, "rb", 0)
        None""")
    first = await actor.ask("address.read_text()")
    for cgroups in (True, False, False, True):
        await actor.move(worker(cgroups=cgroups))
        held, live = await actor.ask("os.pread(mac.fileno(), 99, 0).decode(), address.read_text()")
        assert held == live != first
        assert await actor.ask("os.pread(procs.fileno(), 999, 0).split()[0].isdigit()") is True


async def test_what_is_written_to_an_images_own_volume_travels(actor, worker):
    await actor.start(worker(image_volume="/data"))
    assert await actor.ask("Path('/data/word').write_text('kept')") == 4
    await actor.move(worker(image_volume="/data"))
    assert await actor.ask("Path('/data/word').read_text()") == "kept"
