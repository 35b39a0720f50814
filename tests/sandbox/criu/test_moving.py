import json
import re
import shutil
import subprocess

import pytest

from tests.sandbox.containers import MASKED
from unpin.sandbox.criu.images import Image
from unpin.sandbox.criu.messages import Field, message_class
from unpin.sandbox.engine import CheckpointFailed, LaunchFailed


def fingerprint(directory):
    command = ["tar", "-c", "--sort=name", "--xattrs", "--xattrs-include=*", "--format=posix"]
    return subprocess.check_output([*command, "--pax-option=delete=atime", "-C", directory, "."])


@pytest.mark.parametrize("restricted", [False, True])
async def test_memory_children_and_shared_memory_move(actor, worker, restricted):
    await actor.start(worker(restricted=restricted))
    await actor.ask("""
        count = [0]
        child = subprocess.Popen(["cat"], stdin=-1, stdout=-1, bufsize=0)
        Path("/dev/shm/note").write_text("kept")""")
    for expected in (1, 2):
        await actor.move(worker(restricted=restricted))
        assert await actor.ask("""
            count[0] += 1
            child.stdin.write(b"x")
            count[0], child.stdout.read(1).decode(), Path("/dev/shm/note").read_text(), socket.gethostname()
        """) == [expected, "x", "kept", "alice"]


async def test_the_writable_layer_moves_whole(actor, worker):
    await actor.start(worker())
    await actor.ask("""
        import shutil
        os.unlink("/etc/passwd"); shutil.rmtree("/etc/apt"); os.mkdir("/etc/apt")
        Path("/a").write_text("one"); os.link("/a", "/b"); os.chown("/a", 7, 8); os.setxattr("/a", "user.x", b"y")
        os.symlink("/etc/hostname", "/link"); os.mkfifo("/fifo"); Path("/odd\\n\\udcff").touch()
        sparse = open("/sparse", "w"); sparse.truncate(1 << 36)
        gone = open("/gone", "w+"); gone.write("ghost"); gone.flush()
        os.unlink("/gone")""")
    await actor.move(worker())
    assert await actor.ask("""
        a = os.stat("/a"); gone.seek(0)
        [os.path.exists("/etc/passwd"), os.listdir("/etc/apt"), a.st_nlink, a.st_uid, a.st_gid, \
         os.getxattr("/b", "user.x").decode(), os.readlink("/link"), Path("/fifo").is_fifo(), \
         os.path.exists("/odd\\n\\udcff"), os.stat("/sparse").st_blocks, gone.read()]
    """) == [False, [], 2, 7, 8, "y", "/etc/hostname", True, True, 0, "ghost"]


async def test_a_snapshot_is_untouched_by_its_restores(actor, worker):
    await actor.start(worker())
    await actor.ask("log = open('/log', 'a', buffering=1)\nlog.write('a\\n')")
    snapshot = await actor.pause()
    before = fingerprint(snapshot)
    for _ in range(2):
        await actor.resume(worker(), snapshot)
        assert await actor.ask("log.write('b\\n')\nPath('/log').read_text()") == "a\nb\n"
    assert fingerprint(snapshot) == before


async def test_a_static_program_moves_in_an_image_with_nothing_else(actor, worker, static_image):
    options = {"layers": static_image, "restricted": True, "read_only": True}
    await actor.start(worker(**options), "/counter")
    assert await actor.request() == "1"
    await actor.move(worker(**options))
    assert await actor.request() == "2"


@pytest.fixture
def node_layer(tmp_path):
    node, layer = shutil.which("node"), tmp_path / "node"
    (layer / "opt").mkdir(parents=True)
    shutil.copy(node, layer / "opt/node")
    for library in re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", node], text=True)):
        if not re.search(r"/lib(c|m|dl|pthread)\.so", library):
            shutil.copy(library, layer / "opt")
    return layer


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
async def test_node_moves_with_its_file_watch(actor, worker, python_image, node_layer):
    script = """let count = 0; const fs = require("fs");
        fs.watch("/tmp", (_, name) => console.log("saw " + name));
        require("net").createServer(c => { fs.writeFileSync("/tmp/" + ++count, ""); c.end("" + count) })
            .listen(8080)"""
    layers = [node_layer, *python_image]
    await actor.start(worker(layers), "env", "LD_LIBRARY_PATH=/opt", "/opt/node", "-e", script)
    assert await actor.request() == "1"
    await actor.move(worker(layers))
    assert await actor.request() == "2"
    await actor.logged("saw 2")


async def test_the_monotonic_clock_goes_on_from_a_node_that_was_up_longer(actor, worker):
    await actor.start(worker())
    before = await actor.ask("time.monotonic()")
    snapshot = await actor.pause()
    (path,) = snapshot.glob("images/timens-*.img")
    clocks = message_class("Clocks", {"monotonic": Field(1, {"seconds": Field(1, "integer")})})
    image = Image.parse(path.read_bytes(), clocks)
    for monotonic in image.parts("monotonic"):
        monotonic.seconds += 1_000_000
    path.write_bytes(bytes(image))
    await actor.resume(worker(), snapshot)
    assert await actor.ask("time.monotonic()") >= before + 1_000_000
    await actor.move(worker())
    assert await actor.ask("time.monotonic()") >= before + 1_000_000


async def test_sockets_on_the_pods_own_address_move(actor, worker):
    await actor.start(worker())
    await actor.ask("""
        own = socket.create_server((os.environ["POD_IP"], 9000))
        client = socket.create_connection((os.environ["POD_IP"], 9000)); served = own.accept()[0]
        udp = socket.socket(type=socket.SOCK_DGRAM)
        udp.connect(("192.0.2.254", 53))""")
    await actor.move(worker())
    (await actor.engine.connect(actor.run, 9000)).close()
    assert await actor.ask("own.accept()[0].getsockname()[1], udp.getpeername()[1]") == [9000, 53]


async def test_each_worker_masks_what_its_own_node_has(actor, worker):
    await actor.start(worker(masked=[*MASKED, "/proc/version"]))
    await actor.ask("1")
    await actor.move(worker(masked=[*MASKED, "/proc/cmdline"]))
    assert await actor.ask("[bool(Path('/proc', n).read_text()) for n in ('version', 'cmdline')]") == [
        True,
        False,
    ]
    await actor.move(worker())


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (
            "both = [socket.create_server((a, 9000)) for a in (os.environ['POD_IP'], '127.0.0.1')]",
            "port 9000",
        ),
        ("s = socket.socket(type=socket.SOCK_DGRAM); s.setsockopt(17, 1, 1)", "CRIU could not dump.*corked"),
    ],
)
async def test_a_failed_checkpoint_names_the_cause_and_leaves_it_running(
    actor, worker, tmp_path, code, cause
):
    await actor.start(worker())
    await actor.ask(f"{code}\n0")
    with pytest.raises(CheckpointFailed, match=cause):
        await actor.engine.checkpoint(actor.run, tmp_path / "snapshot")
    assert not (tmp_path / "snapshot").exists()
    assert await actor.ask("6 * 7") == 42


async def test_a_thawed_actor_runs_on_and_can_still_move(actor, worker, tmp_path):
    await actor.start(worker())
    await actor.ask("word = 'kept'\n0")
    await actor.engine.checkpoint(actor.run, tmp_path / "abandoned")
    await actor.engine.thaw(actor.run)
    assert await actor.ask("word") == "kept"
    await actor.move(worker())
    assert await actor.ask("word") == "kept"


async def test_a_snapshot_names_its_engine_and_resumes_only_with_that_one(actor, worker):
    await actor.start(pod := worker())
    await actor.ask("word = 'kept'\n0")
    snapshot = await actor.pause()
    record = json.loads((path := snapshot / "engine.json").read_text())
    assert record["engine"] == "CRIU"
    assert re.fullmatch(r"\d+(\.\d+)+", record["engine_version"])

    path.write_text(json.dumps(record | {"engine": "other", "engine_version": "7"}))
    with pytest.raises(LaunchFailed, match="taken with the engine other 7, and this node's engine is CRIU"):
        await actor.resume(pod, snapshot)

    path.write_text(json.dumps(record | {"engine_version": "3.19"}))
    await actor.resume(pod, snapshot)
    await actor.engine.discard(actor.run.home)

    path.unlink()  # as in a snapshot of the first release
    await actor.resume(pod, snapshot)
    assert await actor.ask("word") == "kept"
