"""Old and new workers of multiprocessing share named semaphores in /dev/shm. After CRIU's bug report 2016."""

import multiprocessing
import types

S = types.SimpleNamespace(n=0)


def work(jobs, answers, total):
    for job in iter(jobs.get, None):
        bump(total)
        answers.put(job * 2)


def bump(total):
    with total.get_lock():
        total.value += 1


def setup():
    S.ctx = multiprocessing.get_context("spawn")
    S.jobs, S.answers, S.total = S.ctx.Queue(), S.ctx.Queue(), S.ctx.Value("i", 0)
    S.ctx.Process(target=work, args=(S.jobs, S.answers, S.total), daemon=True).start()


def check():
    S.n += 1
    S.jobs.put(S.n)
    assert S.answers.get(timeout=8) == S.n * 2, "wrong answer from the old worker"
    with S.total.get_lock():
        late = S.ctx.Process(target=bump, args=(S.total,), daemon=True)
        late.start()
        late.join(1)
        assert late.is_alive(), f"a new worker did not wait for the held lock (exit {late.exitcode})"
    late.join(8)
    assert late.exitcode == 0, f"the new worker ended with {late.exitcode}"
    assert S.total.value == 2 * S.n, f"the shared counter is {S.total.value}, not {2 * S.n}"
    return f"counter {S.total.value}"
