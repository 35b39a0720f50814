"""Random episodes. `make simulate` runs many more."""

import os
import subprocess
import sys
from functools import cache

import pytest

from tests.sim.harness import episode
from tests.sim.harness.chaos import Chaos
from tests.sim.harness.faults import STEP_FAULTS, Fate
from tests.sim.harness.model import Violation

SEEDS = range(17)


@cache
def faults_survived(seed):
    world = episode.build(seed)
    try:
        episode.play(world)
    except Violation as violation:
        pytest.fail(episode.failure(seed, world, violation), pytrace=False)
    return world.faults.injected


@pytest.mark.parametrize("seed", SEEDS)
def test_the_invariants_hold_and_the_cluster_comes_to_rest(seed):
    assert faults_survived(seed).total() >= episode.MOVES


def test_the_first_seeds_inject_every_kind_of_fault():
    """Any change to the product changes what a seed draws, so a rare fault may take a few more than SEEDS."""
    moves = (move.__name__.replace("_", " ") for move in Chaos(episode.build(0)).moves)
    kinds = {*moves, *STEP_FAULTS, *(fate.value for fate in Fate if fate is not Fate.FINE), "cancelled drain"}
    for seed in range(3 * len(SEEDS)):
        if not (kinds := kinds - faults_survived(seed).keys()):
            break
    assert kinds == set()


def test_a_seed_gives_the_same_trace_whatever_the_order_of_sets(pytestconfig):
    def trace(hash_seed):
        command = [sys.executable, "-m", "tests.sim", "--seed", "1", "--seeds", "2", "--trace"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output(command, env=environment, cwd=pytestconfig.rootpath).splitlines()

    first = trace("1")
    assert len(first) > 1000
    assert first == trace("2")
