import pytest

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
