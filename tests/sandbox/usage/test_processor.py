SPIN = "import time\nwhile time.process_time() < 0.3: pass"


async def test_the_time_of_an_actors_children_counts_whether_they_live_or_have_ended(actor, worker):
    await actor.start(worker())
    await actor.ask("import subprocess, sys\n0")
    before = await actor.engine.processor_seconds(actor.run)

    await actor.ask(f"subprocess.run([sys.executable, '-c', {SPIN!r}]).returncode")
    after_one = await actor.engine.processor_seconds(actor.run)
    assert after_one - before > 0.25

    lingering = SPIN + "\nprint(flush=True); time.sleep(600)"
    await actor.ask(
        f"len(subprocess.Popen([sys.executable, '-c', {lingering!r}], stdout=-1).stdout.readline())"
    )
    assert await actor.engine.processor_seconds(actor.run) - after_one > 0.25
