"""A resume is not held up by many other actors."""

from tests.sim.harness.stage import ONE_COPY, Stage


def seconds_to_resume(stage, name):
    began = stage.now
    stage.resume(name)
    return stage.now - began


def test_commands_to_an_agent_that_hangs_leave_places_for_other_nodes():
    stage = Stage(nodes=2, room=1).open(replicas=2, actorsPerWorker=60, durability=ONE_COPY)
    stage.start(*(crowd := [f"a{number}" for number in range(60)]), "alice")
    hanging = stage.machine_of("a0")
    assert {stage.machine_of(name) for name in crowd} == {hanging} != {stage.machine_of("alice")}
    stage.pause("alice")
    hanging.cut = True
    for name in crowd:
        stage.want(name, "Paused")
    stage.run(0.5)
    assert seconds_to_resume(stage, "alice") < 1


def test_a_new_reason_for_many_waiters_does_not_go_ahead_of_a_resume():
    stage = Stage().open("alice", replicas=1, durability=ONE_COPY)
    stage.pause("alice")
    stage.open(name="crowded", replicas=0)
    for name in (crowd := [f"a{number}" for number in range(300)]):
        stage.user.apply_actor(name, pool="crowded")
    stage.run(10)

    def told():
        return sum(stage.actor(name).reason() == "WorkersStarting" for name in crowd)

    stage.user.change(stage.pool("crowded"), autoscaling={"minReplicas": 0, "maxReplicas": 1})
    stage.until(lambda: told() > 5)
    stage.want("alice", "Running")
    stage.until(lambda: stage.actor("alice").status.get("run"))
    assert told() < 100
    stage.until(lambda: told() == len(crowd))
