import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.soak import census
from tests.soak.census import Process
from tests.soak.violation import Kind

HERE, THERE = Process("alice", "node1", 10, 500), Process("alice", "node2", 10, 600)


def test_two_processes_of_an_actor_in_two_looks_fail():
    look = {HERE, THERE, Process("bob", "node1", 11, 500)}
    assert [each[:2] for each in census.twins(look, look)] == [(Kind.TWO_INSTANCES, "alice")]


def test_two_on_one_node_fail():
    look = {HERE, HERE._replace(pid=11)}
    assert [each.kind for each in census.twins(look, look)] == [Kind.TWO_INSTANCES]


def test_a_move_during_a_look_passes():
    assert not list(census.twins({HERE}, {HERE, THERE}))
    assert not list(census.twins({HERE, THERE}, {THERE}))


def test_a_stopped_process_counts_and_a_dead_one_does_not():
    source = "import os; open('/proc/self/comm', 'w').write('tag:alice'); os.kill(os.getpid(), 19)"
    with subprocess.Popen([sys.executable, "-c", source]) as child:

        def seen_once(event):
            os.waitid(os.P_PID, child.pid, event | os.WNOWAIT)
            stat = Path(f"/proc/{child.pid}/stat").read_text()
            return [each[:3] for each in census.parse("node", f"/{stat}")]

        stopped = seen_once(os.WSTOPPED)
        os.kill(child.pid, signal.SIGKILL)
        assert (stopped, seen_once(os.WEXITED)) == ([("alice", "node", child.pid)], [])


def test_a_process_with_a_pending_signal_counts_unless_that_is_sigkill():
    words = Path("/proc/self/stat").read_text().split()

    def counts(number):
        stat = " ".join([*words[:30], str(1 << number - 1), *words[31:]])
        return bool(list(census.parse("node", f"alice/{stat}")))

    assert counts(signal.SIGTERM) and not counts(signal.SIGKILL)


def test_a_process_is_known_by_its_host_name_since_a_fork_has_its_origins_process_name():
    tag = f"t{os.getpid()}"
    source = f"open('/proc/self/comm', 'w').write('{tag}:alice'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", source], **pipes) as child:
        child.stdout.readline()
        text = subprocess.run(["sh", "-c", census.command(tag)], capture_output=True, text=True).stdout
        child.communicate(b"\n")

    [process] = census.parse("node", f"bob/{text.partition('/')[2]}")
    assert process[:3] == ("bob", "node", child.pid)


def test_the_process_of_a_trial_counts_once_its_criu_has_ended():
    tag = f"c{os.getpid()}"
    actor = f"echo -n {tag}:alice >/proc/self/comm; echo; read -r _"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    def seen():
        text = subprocess.run(["sh", "-c", census.command(tag)], capture_output=True, text=True).stdout
        return len(list(census.parse("node", text)))

    with subprocess.Popen(["bash", "-c", f"( ({actor}); : ); :", "--trial"], **pipes) as criu:
        criu.stdout.readline()
        held = seen()
        criu.kill()
        criu.wait()
        assert (held, seen()) == (0, 1)
