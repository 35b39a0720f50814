"""Invariant 5: the slots that an actor could really use, and whether it is told that there are none."""

from tests.sim.harness.api_server import ACTOR, POOL, unstamp
from tests.sim.harness.safety import LAG, address_of
from unpin.api import names

NOTICE_WITHIN = 3


def content_of(world, actor):
    """What the actor would be restored from."""
    snapshot = world.snapshot_of(actor)
    return snapshot and world.model.safety.contents.get(address_of(snapshot))


def starts_afresh(world, actor):
    """Whether it takes only the files of its snapshot."""
    snapshot = world.snapshot_of(actor)
    marks = actor.status, snapshot.spec, snapshot.status.get("origin", {})
    return any(each.get("filesOnly") for each in marks)


def workers_of(api, pool):
    return [
        pod for pod in api.pods("worker") if pod.owner == pool.uid and not pod.deleting and not pod.finished
    ]


def vacancies(world, actor):
    """The workers of its pool, ready or starting, that have a slot for the actor."""
    api, content = world.api, content_of(world, actor)
    pool = api.find(POOL, actor.namespace, actor.spec["pool"])
    taken = [other.status["run"]["workerUid"] for other in api.all(ACTOR) if "run" in other.status]
    for pod in filter(world.model.tenants.is_as_made, workers_of(api, pool) if pool else ()):
        machine, container = world.machines.get(pod.node), pod.spec["containers"][0]
        if not machine or machine.leaving or machine.troubled_since(world.now - LAG):
            continue
        phases = {guard.phase for guard in api.pods("guard", pod.node)}
        if "Failed" in phases and "Running" not in phases:
            continue  # a refused guard is tried again only after a while
        since = pod.conditions.get("Ready", {}).get("lastTransitionTime") or pod.metadata["creationTimestamp"]
        overdue = (
            not pod.holds("Ready") and world.now > unstamp(since) + world.settings.worker_start_deadline - 5
        )
        slots = int(pod.labels.get(names.SLOTS_LABEL, 1))
        if overdue or names.DRAIN_ANNOTATION in pod.annotations or taken.count(pod.uid) >= slots:
            continue
        running = machine.kubelet.containers.get(pod.uid)
        image, security = (
            running.image if running else world.pull(container["image"]),
            container.get("securityContext"),
        )
        if content and not starts_afresh(world, actor):
            features = set(machine.processor.cpu_features.split())
            fits = (image, security) == (content.image, content.security) and content.features <= features
        else:
            wanted = pool.spec["template"]["spec"]["containers"][0]
            # A new actor gets the template as it is now, in all that users change.
            fields = ("image", "securityContext", "workingDir")
            fits = all(container.get(field) == wanted.get(field) for field in fields)
            fits = fits and slots == pool.spec.get("actorsPerWorker", 1)
        if fits:
            yield pod


class Capacity:
    def __init__(self, world, fail):
        self._world, self._fail = world, fail
        self._wrong_since = {}
        self._changed = False

    def note_change(self):
        self._changed = True

    def check(self, clear_at):
        world = self._world
        if self._changed:
            self._changed = False
            refused = (actor for actor in world.api.all(ACTOR) if actor.reason() == "NoCapacity")
            wrong = [
                (a.name, pod.name)
                for a in refused
                if not world.api.is_ending(a)
                for pod in vacancies(world, a)
            ]
            self._wrong_since = {pair: self._wrong_since.get(pair, world.now) for pair in wrong}
        for (actor, worker), since in self._wrong_since.items():
            if world.now > max(since, clear_at) + NOTICE_WITHIN:
                self._fail(5, f"{actor} is told NoCapacity, while {worker} has a slot for it")
