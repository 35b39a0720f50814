"""One run: storms of faults, a calm after each in which all must come to rest, and then deletion."""

import itertools
import threading
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from tests.e2e.harness.kube import SYSTEM, UNPIN_KINDS
from tests.soak import census, evidence, rest
from tests.soak.driver import Driver
from tests.soak.forks import ForkDriver, is_checkpoint
from tests.soak.gateway import GatewayDriver
from tests.soak.lanes import LANES, heal
from tests.soak.move_faults import LargeDriver
from tests.soak.violation import Kind, Violation
from tests.soak.watches import Watch

LOOK_EVERY = 0.5
KEEP_LOGS_EVERY = 4  # looks
MOST_FAILED_LOOKS = 10  # in a row, at a node that is on


@dataclass(frozen=True)
class Options:
    seed: int
    minutes: float
    faults: int
    bound: float  # minutes
    storm: float  # seconds
    patience: float  # seconds
    pace: float
    keep_going: bool
    output: Path


def _start(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


class Soak:
    def __init__(self, world, options, interrupted):
        self._world, self._journal, self._options = world, world.journal, options
        self._interrupted = interrupted
        self._saboteurs = [lane.saboteur(world, lane, options.pace) for lane in LANES]
        self._drivers, self._driving = [], []
        self._drivers_done, self._over = threading.Event(), threading.Event()
        self._saved = 0  # how many violations have their evidence
        self._unknown = []  # the copies that unpin has to keep, as it cannot know that they were deleted
        self._looks = 0
        self._seconds = 0.0

    @property
    def faults(self):
        return sum((saboteur.hits.copy() for saboteur in self._saboteurs), Counter())

    def run(self):
        """Return a summary."""
        looking = _start(self._look)
        try:
            with self._journal.surviving("the run"):
                self._set_up()
                self._rage()
        finally:
            self._world.calm.set()
            self._drivers_done.set()
            for thread in self._driving:
                thread.join()
            self._delete()
            self._over.set()
            looking.join()
            self._let_go_of_nodes()
        return self._summary()

    def _set_up(self):
        world = self._world
        self._journal.say(
            "start", f"seed {world.seed}, namespace {world.namespace}, in {self._options.output}"
        )
        copies = world.copies
        statuses = Watch(world.api, self._journal, "pausedactors", world.namespace, copies.see_object)
        others = [
            ("snapshots", None, copies.see_snapshot),  # the guests' too
            ("leases", SYSTEM, copies.see_lease),
            ("workerpools", world.namespace),
            ("pods", world.namespace),
            ("pods", SYSTEM),
            ("nodes", None),
        ]
        for watch in [statuses, *(Watch(world.api, self._journal, *each) for each in others)]:
            _start(watch.follow, self._over)
        self._await("the pools to be applied", world.apply_pools)
        policies, numbers = itertools.cycle(["RollBack", "Hold"]), itertools.count()
        for pool in world.pools:
            common = world, statuses, pool.name
            kind = GatewayDriver if pool.auto else LargeDriver if pool.ballast_mib else Driver
            drivers = [kind(*common, next(policies), next(numbers)) for _ in range(pool.actors)]
            forks = [ForkDriver(*common, next(policies), next(numbers), drivers) for _ in range(pool.forks)]
            self._drivers += drivers + forks
        self._driving = [_start(driver.drive, self._drivers_done) for driver in self._drivers]
        self._converge()

    def _picture(self):
        """Without the copies that unpin has to keep."""
        picture, self._unknown = rest.without_unknown(
            self._world.picture(), self._world.copies.vanished_unseen
        )
        return picture

    def _must_stop(self):
        return self._interrupted.is_set() or (self._journal.violations and not self._options.keep_going)

    def _rage(self):
        options, began = self._options, time.monotonic()

        def enough():
            self._seconds = time.monotonic() - began
            reached = self._seconds >= options.minutes * 60 and self.faults.total() >= options.faults
            return reached or self._seconds >= options.bound * 60 or self._must_stop()

        while not enough():
            self._storm(enough)
            if not self._must_stop():
                self._converge()
        if self.faults.total() < options.faults and not self._must_stop():
            text = f"only {self.faults.total()} of {options.faults} faults in {options.bound:g} minutes"
            self._journal.report([Violation(Kind.HARNESS, "the bound", text)])

    def _storm(self, enough):
        self._world.calm.clear()
        threads = [_start(saboteur.rage) for saboteur in self._saboteurs]
        end = time.monotonic() + self._options.storm
        try:
            while time.monotonic() < end and not enough():
                self._examine()
                self._interrupted.wait(0.25)
        finally:
            self._world.calm.set()
            self._examine()
            for thread in threads:
                thread.join()
            self._journal.say("calm", self._progress())
            self._await("the faults to be undone", lambda: heal(self._world), interruptible=False)

    def _converge(self):
        began = time.monotonic()

        def unrest():
            answered = {driver.name: driver.answered_at > began for driver in self._drivers}
            picture = self._picture()
            return rest.unrest(picture, answered) + rest.strays(picture, self._world.copies.actor_of)

        if self._await("rest", unrest):
            self._journal.say("rest", f"after {time.monotonic() - began:.0f} s")

    def _await(self, what, problems, interruptible=True):
        """Whether all new problems went in time. Those that did not are violations."""
        deadline = time.monotonic() + self._options.patience
        found = [Violation(Kind.HARNESS, what, "every try failed; see the mishaps in the journal")]
        for tries in itertools.count():
            with self._journal.surviving(f"waiting for {what}"):
                found = [each for each in problems() or () if not self._journal.knows(each)]
                self._world.hurry_empty_namespaces()
            if not found or (interruptible and self._interrupted.is_set()):
                return not found
            if time.monotonic() > deadline:
                self._journal.report(found)
                break
            if tries % 10 == 9:
                self._journal.write("waiting", what=what, problems=[str(each) for each in found])
            self._examine()
            time.sleep(1)
        self._examine()
        return False

    def _look(self):
        previous, suspicious, failed = set(), False, Counter()
        while not self._over.wait(0 if suspicious else LOOK_EVERY):
            self._looks += 1
            seen = set()
            for node in self._world.nodes.values():
                failed[node.name] += 1
                with self._journal.surviving(f"looking at {node.name}"):
                    if node.name not in self._world.off:
                        seen |= node.processes()
                        if self._looks % KEEP_LOGS_EVERY == 1:
                            node.keep_logs()
                    del failed[node.name]
                if failed[node.name] == MOST_FAILED_LOOKS:
                    self._journal.report([Violation(Kind.HARNESS, node.name, "its processes cannot be seen")])
            if seen != previous:
                self._journal.write("processes", came=sorted(seen - previous), went=sorted(previous - seen))
            self._journal.report(census.twins(previous, seen))
            suspicious = seen != previous and any(census.twins(seen, seen))
            previous = seen

    def _examine(self):
        if new := self._journal.violations[self._saved :]:
            directory = self._options.output / f"violation-{self._saved + 1}"
            self._saved += len(new)
            evidence.save_state(self._world, directory)
            (directory / "violations.txt").write_text("".join(f"{each}\n" for each in new))
            self._world.examined |= {each.subject for each in new}
            evidence.save_logs(self._world, self._options.output / "logs")

    def _delete(self):
        """In two stages, since the end of the workers would hide a process that its actor's deletion left."""
        world = self._world

        def delete(kind, accept=bool):
            for each in world.api.list(kind, world.namespace):
                if accept(each) and not each.deleting:
                    world.api.delete(kind, each.name, world.namespace)

        def left_of(kind):
            delete(kind)
            return self._picture()

        def left_of_actors():
            delete("snapshots", is_checkpoint)
            return rest.leftovers(
                replace(left_of("pausedactors"), pools=[], pods=[], guards=[], namespace=None)
            )

        def left_of_pools():
            picture = replace(left_of("workerpools"), namespace=None)
            others = [each for kind in UNPIN_KINDS for each in world.api.list(kind)]
            if any(each.namespace != world.namespace for each in others):
                picture.guards = []  # they may be for another tenant
            return rest.leftovers(picture)

        def left_of_namespace():
            namespace = world.api.get("namespaces", world.namespace)
            if namespace and not namespace.deleting:
                world.api.delete("namespaces", world.namespace)
            return rest.leftovers(rest.Picture(namespace=namespace))

        def ailments():
            return rest.unrest(rest.Picture(ailments=world.cluster.ailments()), {})

        self._examine()
        if self._await("the actors to go", left_of_actors) or not self._interrupted.is_set():
            self._await("the pools to go", left_of_pools)
        self._await("the namespace to go", left_of_namespace)
        self._await("a healthy cluster", ailments, interruptible=False)
        self._examine()

    def _let_go_of_nodes(self):
        evidence.save_logs(self._world, self._options.output / "logs")
        for node in self._world.nodes.values():
            with self._journal.surviving("removing the kept logs"):
                node.drop_logs()
            node.close()

    def _progress(self):
        counts = self._journal.counts
        return (
            f"{self._seconds / 60:.1f} minutes, {self.faults.total()} faults, {counts['paused']} pauses, "
            f"{counts['answer']} answers, {counts['rollback']} rollbacks, {len(self._journal.violations)} violations"
        )

    def _summary(self):
        counts = self._journal.counts
        self._journal.say("end", self._progress())
        return {
            "seed": self._options.seed,
            "interrupted": self._interrupted.is_set(),
            "minutes": round(self._seconds / 60, 1),
            "faults": self.faults.total(),
            "faultsByKind": dict(sorted(self.faults.items())),
            "pauses": counts["paused"],
            "answers": counts["answer"],
            "rollbacks": counts["rollback"],
            "deletions": counts["delete"],
            "looksAtProcesses": self._looks,
            "forks": counts["fork"],
            "gatewayAnswers": counts["passed"],
            "snapshotsWiped": self._world.copies.destroyed_count,
            "unknownCopiesKept": self._unknown,
            "cpuSeconds": round(time.process_time()),
            "violations": [str(each) for each in self._journal.violations],
        }
