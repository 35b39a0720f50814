"""Runs seeded episodes: `make simulate ARGS='--steps 1000000'`."""

import sys
from collections import Counter
from itertools import count

import click

from tests.sim.harness import episode, narration
from tests.sim.harness.model import Violation


@click.command()
@click.option("--seed", default=0, help="The first seed.")
@click.option("--seeds", type=int, help="How many seeds to run.")
@click.option("--steps", default=200_000, help="Without --seeds, run seeds until this many steps are done.")
@click.option("--trace", is_flag=True, help="Print all that happens.")
@click.option("--first-failure", is_flag=True, help="Stop at the first seed that fails.")
def main(seed, seeds, steps, trace, first_failure):
    totals, injected, failures = Counter(), Counter(), 0
    for number in range(seed, seed + seeds) if seeds else count(seed):
        world = episode.build(number, print if trace else None)
        try:
            episode.play(world)
        except Violation as violation:
            failures += 1
            if trace:
                print(narration.summary(world))
            print(episode.failure(number, world, violation), flush=True)
        totals.update(seeds=1, steps=world.steps, decisions=world.decisions)
        injected += world.faults.injected
        if (failures and first_failure) or (not seeds and totals["steps"] >= steps):
            break
    print("; ".join(f"{name} {times}" for name, times in sorted(injected.items())))
    print(
        f"Seeds {seed} to {number}: {totals['steps']} steps, {totals['decisions']} decisions, {failures} failed."
    )
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
