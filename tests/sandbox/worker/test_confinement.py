import re
from pathlib import Path

import pytest

from unpin.sandbox.engine import LaunchFailed

FACTS = ("status", "limits", "oom_score_adj")
PRIVILEGES = re.compile(r"^(?:Uid|Gid|Groups|Cap...|NoNewPrivs|Umask):.*|^Max open.*|^\d+$", re.M)
FILTERS = re.compile(r"^Seccomp_filters:\s*(\d+)", re.M)


def proc(pid, name):
    return Path(f"/proc/{pid}/{name}").read_text()


@pytest.mark.parametrize("restricted", [False, True])
async def test_an_actor_and_its_probes_have_the_privileges_of_the_worker(actor, worker, restricted):
    await actor.start(pod := worker(restricted=restricted))
    expected = PRIVILEGES.findall("".join(proc(pod.pid, name) for name in FACTS))
    assert len(expected) == 12
    filters = int(FILTERS.search(proc(pod.pid, "status"))[1]) + 1  # and the one that hides features
    for _ in ("started", "restored"):
        own = await actor.ask(f"''.join(Path('/proc/self', name).read_text() for name in {FACTS})")
        probe = await actor.engine.execute(actor.run, ["cat", *(f"/proc/self/{n}" for n in FACTS)], 10)
        assert PRIVILEGES.findall(own) == PRIVILEGES.findall(probe.output) == expected
        assert FILTERS.findall(own) == FILTERS.findall(probe.output) == [str(filters)]
        (inside,) = proc(pod.pid, f"task/{pod.pid}/children").split()
        assert proc(inside, "cgroup") == proc(pod.pid, "cgroup")
        await actor.move(pod := worker(restricted=restricted))


async def test_a_root_actor_can_write_only_to_what_is_its_own(actor, worker):
    await actor.start(worker(config={"word": "a"}))
    for _ in ("started", "restored"):
        assert await actor.ask("""
            mounts = [line.split() for line in open("/proc/self/mountinfo")]
            sorted(fields[4] for fields in mounts if "rw" in fields[5].split(","))
        """) == ["/", "/dev/pts", "/dev/shm", "/proc"]
        assert await actor.ask("os.access('/proc/sys/kernel/hostname', os.W_OK)") is False
        assert await actor.ask("Path('/proc/keys').read_text(), os.listdir('/sys/firmware')") == ["", []]
        assert (
            await actor.ask("[os.path.exists(p) for p in ('/.unpin', '/dev/termination-log')]") == [False] * 2
        )
        assert await actor.ask("os.readlink('/proc/1/fd/3')") == "EACCES"
        assert await actor.ask("sorted(os.listdir('/proc/self/fd'))") == list("012345")
        await actor.move(worker(config={"word": "a"}))


async def test_a_read_only_root_leaves_a_private_tmp_that_moves(actor, worker):
    await actor.start(worker(read_only=True))
    await actor.ask("note = open('/tmp/note', 'w+')\nnote.write('kept')")
    for _ in range(3):
        assert await actor.ask("open('/etc/new', 'w')") == "EROFS"
        assert (
            await actor.ask("note.flush(); Path('/tmp/b').touch()\nPath('/tmp/note').read_text()") == "kept"
        )
        await actor.move(worker(read_only=True))


async def test_a_snapshot_is_refused_by_a_worker_with_less_privilege(actor, worker):
    await actor.start(worker())
    snapshot = await actor.pause()
    with pytest.raises(LaunchFailed, match="more privilege than this worker: another user"):
        await actor.resume(worker(restricted=True), snapshot)
