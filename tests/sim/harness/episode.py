"""One seeded run: a random cluster, a time of work and faults, and then convergence."""

from tests.sim.harness.api_server import ACTOR, SNAPSHOT
from tests.sim.harness.chaos import Chaos
from tests.sim.harness.faults import STEP_FAULTS, Fate
from tests.sim.harness.workload import Workload
from tests.sim.harness.world import World

MOVES = 80


def build(seed, trace=None):
    size = (10**6, 10**8, 10**9)[seed // 3 % 3]
    cap = {"namespace_cap": 3 * size} if seed % 11 == 10 else {}
    shape = {"nodes": 3 + seed % 3, "replicas": 1 + seed % 2, "room": 3 + seed % 5}
    world = World(seed, gateways=2 * (seed % 7 < 2), trace=trace, **shape, **cap)
    world.snapshot_bytes = size
    world.write_rate = (10**6, 10**5, 2 * 10**7, 10**8)[seed // 2 % 4]  # the last is faster than the links
    return world


def _waits_for_a_person(actor):
    return actor.phase in ("Lost", "Failed") or (
        actor.reason() == "SavingFiles" and "cap of" in actor.message()
    )


def _release(world, actor):
    """Do as the messages ask. Snapshots that were set aside with the actor are deleted."""
    for snapshot in world.api.all(SNAPSHOT):
        is_its = (snapshot.namespace, snapshot.spec.get("actor")) == (actor.namespace, actor.name)
        if is_its and snapshot.reason() == actor.reason() == "RecoveryNeeded":
            world.api.remove(snapshot)
    world.user.revert(actor, None)


def play(world):
    """Each seed has its own mix of faults. With all of them at once, few would meet a healthy cluster."""
    random, workload, chaos = world.random, Workload(world), Chaos(world)
    if random.random() < 0.2:
        world.add_machine(features="sse avx")
    share, rate = random.choice((0.2, 0.5, 1)), random.choice((0.002, 0.01, 0.04))
    for fault in (*list(Fate)[1:], *STEP_FAULTS):
        if random.random() < share:
            weight = (
                0.1 if fault in (Fate.CRASH_BEFORE, Fate.CRASH_AFTER) else 4 if fault in STEP_FAULTS else 1
            )
            world.faults.rates[fault] = rate * weight
    faults = {move: weight for move, weight in chaos.moves.items() if random.random() < share}
    if random.random() < 0.5:
        faults |= world.tenant.moves
    moves = workload.moves | {move: weight * 20 / sum(faults.values()) for move, weight in faults.items()}

    workload.begin()
    for move in random.choices(list(moves), list(moves.values()), k=MOVES):
        world.run(random.choice((0.005, 0.05, 0.5, 3, 10, 40)) * random.random() * 2)
        world.say("MOVE", move.__name__)
        world.faults.injected[move.__name__.replace("_", " ")] += 1
        move()

    world.say("FAULTS STOP")
    chaos.stop()
    world.tenant.stop()
    for snapshot in world.api.all(
        SNAPSHOT
    ):  # an adoption is tried for ever, so a person puts a lost directory back
        if (source := snapshot.spec.get("source")) and not snapshot.status.get("digest"):
            world.machines[source["node"]].disk.imports.add((snapshot.namespace, source["path"]))
    for _ in range(3):  # a person releases what waits for one; the snapshot to go back to may be lost too
        world.settle()
        if not (held := list(filter(_waits_for_a_person, world.api.all(ACTOR)))):
            break
        for actor in held:
            _release(world, actor)
    world.converge()


def failure(seed, world, violation):
    replay = f"make simulate ARGS='--seed {seed} --seeds 1 --trace'"
    return f"seed {seed}, step {world.steps}: {violation}\n  {replay}"
