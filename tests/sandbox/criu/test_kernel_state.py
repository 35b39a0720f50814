"""What the kernel keeps for a process goes on after two moves, and after a checkpoint that it runs on from."""

import textwrap

import pytest

HELPERS = """
import fcntl, select, signal, struct, sys, threading
libc = ctypes.CDLL(None, use_errno=True)

def in_child(function):
    if not (pid := os.fork()):
        try:
            os._exit(function())
        finally:
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

def is_child():
    if not (pid := os.fork()):
        socket.close(sys.modules["__main__"].connection.fileno())  # or the answer would never end
    return not pid

def kept_by_child(function):
    reader, writer = os.pipe()
    if is_child():
        function()
        os.write(writer, b".")
        signal.pause()
    os.read(reader, 1)

def is_locked(path, start=0):
    def try_both():
        try:
            fcntl.lockf(file := open(path, "r+"), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, start)
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return 0
        except BlockingIOError:
            return 1
    return in_child(try_both) == 1

def new_file(path):
    (file := open(path, "w+b", 0)).write(b"." * 4096)
    return file

def timer(first, period=0, absolute=False):
    fd = libc.timerfd_create(time.CLOCK_MONOTONIC, 0)
    times = (*divmod(int(period * 1e9), 10**9), *divmod(int(first * 1e9), 10**9))
    assert libc.timerfd_settime(fd, int(absolute), struct.pack("4q", *times), None) == 0
    return fd

def expires(fd, within):
    return bool(select.select([fd], [], [], within)[0] and os.read(fd, 8))

def connected(listen_on, connect_to):
    family = socket.AF_INET6 if ":" in listen_on else socket.AF_INET
    listener = socket.create_server((listen_on, 0), family=family, dualstack_ipv6=listen_on == "::")
    client = socket.create_connection((connect_to, listener.getsockname()[1]))
    return listener, client, listener.accept()[0]

def talk(one, other):
    for sender, receiver in ((one, other), (other, one)):
        receiver.settimeout(10)
        sender.sendall(b"hello")
        assert receiver.recv(5) == b"hello"
    return True
"""

# What the actor sets up, and an expression that must hold after each step.
CASES = {
    "inotify watches on a new file at the top, and on a directory of the image": (
        """
        Path("/note").touch(); events = libc.inotify_init()
        on_file, on_directory = (libc.inotify_add_watch(events, path, 4) for path in (b"/note", b"/etc"))
        def is_noticed(path, watch):
            os.utime(path)
            return select.select([events], [], [], 5)[0] and struct.unpack_from("i", os.read(events, 4096))[0] == watch
        """,
        "is_noticed('/note', on_file) and is_noticed('/etc', on_directory)",
    ),
    "a memory protection key, where the processor has them": (
        """
        page, spare, key = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE), libc.pkey_alloc(0, 0), libc.pkey_alloc(0, 2)
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        libc.pkey_free(spare); libc.pkey_mprotect(address, 4096, 3, key)
        is_protected = lambda: in_child(lambda: page.write(b"x")) == -signal.SIGSEGV
        is_taken = lambda key: libc.pkey_mprotect(address, 4096, 3, key) == 0
        """,
        "key < 0 or (is_protected() and is_taken(key) and not is_taken(spare))",
    ),
    "a loopback connection": ("listener, a, b = connected('127.0.0.1', '127.0.0.1')", "talk(a, b)"),
    "a loopback connection over IPv6": ("listener, a, b = connected('::1', '::1')", "talk(a, b)"),
    "a loopback connection between families": ("listener, a, b = connected('::', '127.0.0.1')", "talk(a, b)"),
    "a loopback connection that is never at rest": (
        """
        listener, a, b = connected("127.0.0.1", "127.0.0.1")
        block = lambda number: struct.pack("Q", number) * 9000
        received = 0
        def receive():
            global received
            stream = b.makefile("rb")
            while stream.read(len(block(0))) == block(received):
                received += 1
                time.sleep(0.002)
        def flows():
            goal, deadline = received + 300, time.monotonic() + 15  # more than the buffers hold
            while received < goal and time.monotonic() < deadline:
                time.sleep(0.01)
            return received >= goal
        if is_child():
            for number in range(10**9):
                a.sendall(block(number))
        a.close()
        threading.Thread(target=receive).start()
        """,
        "flows()",
    ),
    "a loopback connection that is half closed": (
        """
        listener, a, b = connected("127.0.0.1", "127.0.0.1")
        a.sendall(b"123"); a.shutdown(socket.SHUT_WR); a.settimeout(10); b.settimeout(10)
        left = [b"1", b"2", b"3", b""]
        """,
        "b.recv(1) == left.pop(0) and b.send(b'x') and a.recv(1) == b'x' and (left[0] or b.recv(1) == b'')",
    ),
    "a connection over a Unix socket whose name is gone": (
        """
        (listener := socket.socket(socket.AF_UNIX)).bind("/tmp/socket"); listener.listen()
        (a := socket.socket(socket.AF_UNIX)).connect("/tmp/socket"); b = listener.accept()[0]
        os.unlink("/tmp/socket")
        """,
        "talk(a, b)",
    ),
    "a listener that asks for MPTCP first": (
        """
        try:
            listener = socket.socket(proto=262)
        except OSError:
            listener = socket.socket()
        listener.bind(("", 9000)); listener.listen()
        """,
        "talk(socket.create_connection(('127.0.0.1', 9000)), listener.accept()[0])",
    ),
    **{
        f"a file in {directory} that is now known by another link": (
            f"""
            (home := Path("{directory}/home")).mkdir()
            file = new_file(home / "first"); memory = mmap.mmap(file.fileno(), 0)
            (other := Path("{directory}/other")).hardlink_to(home / "first")
            (home / "first").unlink(); home.rmdir()
            def is_shared():
                memory[:8] = word = os.urandom(8)
                return other.read_bytes()[:8] == os.pread(file.fileno(), 8, 0) == word
            """,
            "is_shared() and other.stat().st_nlink == 1 and os.listdir(other.parent) == ['other']",
        )
        for directory in ("/tmp", "/dev/shm")
    },
    "a file of the image that was deleted": (
        "file = open('/etc/passwd'); os.unlink('/etc/passwd')",
        "os.pread(file.fileno(), 5, 0) == b'root:' and not os.path.exists('/etc/passwd')",
    ),
    "a file that was replaced under its name": (
        "file = new_file('/tmp/a'); os.link('/tmp/a', '/tmp/b'); Path('/tmp/c').write_text('new'); "
        "os.rename('/tmp/c', '/tmp/a')",
        "os.path.samestat(os.fstat(file.fileno()), os.stat('/tmp/b')) and Path('/tmp/a').read_text() == 'new'",
    ),
    "a POSIX lock on a mapped file": (
        "file = new_file('/tmp/a'); memory = mmap.mmap(file.fileno(), 0); fcntl.lockf(file, fcntl.LOCK_EX, 1)",
        "is_locked('/tmp/a') and not is_locked('/tmp/a', 1)",
    ),
    "POSIX locks of two processes on one open file": (
        """
        file = new_file("/tmp/a"); fcntl.lockf(file, fcntl.LOCK_EX, 1, 0)
        kept_by_child(lambda: fcntl.lockf(file, fcntl.LOCK_EX, 1, 1))
        """,
        "[is_locked('/tmp/a', start) for start in range(3)] == [True, True, False]",
    ),
    "a flock and a lock of an open file": (
        """
        a, b = new_file("/tmp/a"), new_file("/tmp/b"); maps = [mmap.mmap(f.fileno(), 0) for f in (a, b)]
        fcntl.flock(a, fcntl.LOCK_EX); fcntl.fcntl(b, 37, struct.pack("hhqqq", fcntl.F_WRLCK, 0, 0, 0, 0))
        """,
        "is_locked('/tmp/a') and is_locked('/tmp/b')",
    ),
    "a periodic timerfd that is overdue": (
        "fd = timer(0.002, 0.002)",
        "all(expires(fd, 5) for _ in range(3))",
    ),
    "a timerfd with an absolute deadline": (
        """
        fd = timer(deadline := time.monotonic() + 500, absolute=True)
        def error():
            libc.timerfd_gettime(fd, times := (ctypes.c_long * 4)())
            return time.monotonic() + times[2] + times[3] / 1e9 - deadline
        """,
        "error() > -0.001",  # the time that a dump takes makes it later
    ),
    "a timerfd that was disarmed": ("fd = timer(0, 0.002, absolute=True)", "not expires(fd, 0.05)"),
    "an interval timer": (
        "signal.pthread_sigmask(signal.SIG_BLOCK, [14]); signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)",
        "all(signal.sigtimedwait([14], 5) for _ in range(3))",
    ),
    "open files in /proc": (
        """
        (thread := threading.Thread(target=time.sleep, args=[999])).start()
        stat = open(f"/proc/self/task/{thread.native_id}/stat", "rb", 0)
        info = open(f"/proc/self/fdinfo/{os.dup2(stat.fileno(), 300)}", "rb", 0)
        """,
        "int(os.pread(300, 99, 0).split()[0]) == thread.native_id and os.pread(info.fileno(), 4, 0) == b'pos:'"
        " and os.get_inheritable(300) and not os.get_inheritable(stat.fileno())",
    ),
    "an open file in /proc of a thread that has ended": (
        """
        (thread := threading.Thread(target=(done := threading.Event()).wait)).start()
        stat = open(f"/proc/self/task/{thread.native_id}/stat", "rb", 0)
        done.set(); thread.join(); time.sleep(0.1)
        """,
        "libc.read(stat.fileno(), ctypes.create_string_buffer(9), 9) == -1",
    ),
}


@pytest.mark.parametrize("case", CASES)
async def test_it_goes_on(actor, worker, tmp_path, case):
    setup, check = CASES[case]
    await actor.start(first := worker(restricted="image" not in case))
    assert await actor.ask(f"exec({HELPERS + textwrap.dedent(setup)!r})") is None
    await actor.engine.checkpoint(actor.run, tmp_path / "unused")
    await actor.engine.thaw(actor.run)
    assert await actor.ask(f"bool({check})") is True
    for pod in (worker(restricted="image" not in case), first):
        await actor.move(pod)
        assert await actor.ask(f"bool({check})") is True


async def test_a_loopback_connection_from_outside_the_actor_is_closed(actor, worker):
    await actor.start(worker())
    await actor.ask("listener = socket.create_server(('127.0.0.1', 9000))\n0")
    with await actor.engine.connect(actor.run, 9000, "127.0.0.1"):
        await actor.ask("connection = listener.accept()[0]\n0")
        await actor.move(worker())
    assert await actor.ask("connection.send(b'x')") == "EPIPE"
