"""What users do at random. None of it may lose an actor's state, unless it asks for that."""

from functools import partial

from tests.sim.harness.api_server import ACTOR, NODE, POOL, SNAPSHOT
from tests.sim.harness.user import from_secret

STORE = {"url": "s3://bucket/unpin", "secretRef": {"name": "s3"}}
MOST_ACTORS = 7


class Workload:
    def __init__(self, world):
        self._world, self._api, self._user, self._random = world, world.api, world.user, world.random
        self.moves = {
            self.apply_actor: 6,
            self.switch_state: 16,
            self.scale: 4,
            self.change_template: 1.5,
            self.change_copies: 0.5,
            self.drain_worker: 2,
            self.evict_worker: 2,
            self.retry: 2,
            self.delete_actor: 1.5,
            self.delete_snapshot: 1,
            self.delete_pool: 0.4,
            self.apply_pool: 1,
            self.delete_namespace: 0.2,
        }
        features = (
            {self.autoscale: 2},
            {self.share_workers: 2},
            {self.switch_store: 2},
            {self.restart: 3, self.checkpoint_regularly: 2},
            {self.take_snapshot: 3, self.fork: 3, self.adopt: 1},
        )
        for moves in features:
            self.moves |= moves if self._random.random() < 0.4 else {}
        if world.seed % 4 == 3:
            self.moves |= {self.take_snapshot: 3, self.revert: 6, self.expire: 2}
        if world.seed % 5 == 3:
            self.moves |= {self.set_env: 3, self.change_secret: 3}
        self._states = ("Running", "Paused")
        if world.gateways:
            self.moves[self.request] = 20
            self._states += ("Auto",) * 3

    def begin(self):
        self._apply_pool("pool", "default")
        if self.set_env in self.moves:
            self._user.apply_secret("one")
        for _ in range(self._random.randint(1, 4)):
            self.apply_actor()
        for move in (self.autoscale, self.share_workers, self.switch_store):
            if move in self.moves:
                move()

    def _any(self, objects):
        return [self._random.choice(objects)] if objects else []

    def _apply_pool(self, name, namespace):
        random = self._random
        if not self._api.find(POOL, namespace, name) and namespace not in self._api.closed_namespaces:
            durability = {"copies": random.choice((1, 2, 2, 2, 3))}
            self._user.apply_pool(
                name, namespace, replicas=random.randint(1, 5), durability=durability, idleTimeout="30s"
            )

    def apply_pool(self):
        self._apply_pool(
            *self._random.choice((("pool", "default"), ("pool", "other"), ("second", "default")))
        )

    def apply_actor(self, **spec):
        random, name = self._random, f"actor{self._random.randrange(MOST_ACTORS)}"
        if self.set_env in self.moves and random.random() < 0.7:
            spec["env"] = from_secret("one")
        for pool in self._any(self._api.all(POOL)):
            if (
                not self._api.find(ACTOR, pool.namespace, name)
                and pool.namespace not in self._api.closed_namespaces
            ):
                state, on_loss = (
                    random.choice(("Running",) * 3 + self._states),
                    random.choice(("RollBack",) * 3 + ("Hold", "Restart")),
                )
                self._user.apply_actor(
                    name, pool.name, pool.namespace, state=state, onWorkerLoss=on_loss, **spec
                )

    def switch_state(self):
        for actor in self._any(self._api.all(ACTOR)):
            self._user.change(
                actor, state=self._random.choice([s for s in self._states if s != actor.spec["state"]])
            )

    def request(self):
        gateway = self._random.choice(list(self._world.gateways.values()))
        for actor in self._any([actor for actor in self._api.all(ACTOR) if actor.spec["state"] == "Auto"]):
            gateway.request(actor, self._random.choice((0.05, 0.05, 1, 100)))

    def autoscale(self):
        random = self._random
        rules = {
            "minReplicas": random.randint(0, 1),
            "maxReplicas": random.randint(2, 8),
            "spareSlots": random.randint(0, 2),
        }
        for pool in self._any(self._api.all(POOL)):
            self._user.change(pool, autoscaling=rules if random.random() < 0.85 else None)

    def share_workers(self):
        for pool in self._any(self._api.all(POOL)):
            self._user.change(pool, actorsPerWorker=self._random.randint(1, 3))

    def switch_store(self):
        for pool in self._any(self._api.all(POOL)):
            store = STORE | {"url": f"s3://bucket/{self._random.randint(1, 2)}"}
            self._user.change(
                pool, durability={"objectStore": store if self._random.random() < 0.8 else None}
            )

    def _apply_snapshot(self, namespace, **spec):
        name, nodes = f"kept{self._random.randrange(3)}", [node.name for node in self._api.all(NODE)]
        if not self._api.find(SNAPSHOT, namespace, name) and namespace not in self._api.closed_namespaces:
            place_on = self._any(nodes) if self._random.random() < 0.3 else None
            self._user.apply_snapshot(
                name, namespace, placeOn=place_on, copies=self._random.choice((None, 1)), **spec
            )

    def take_snapshot(self):
        for actor in self._any(self._api.all(ACTOR)):
            self._apply_snapshot(
                actor.namespace, actor=actor.name, filesOnly=self._random.random() < 0.2 or None
            )

    def adopt(self):
        for node in self._any(self._api.all(NODE)):
            self._world.machines[node.name].disk.imports.add(("default", "vm"))
            self._apply_snapshot("default", source={"node": node.name, "path": "vm"})

    def fork(self):
        for snapshot in self._any(
            [snapshot for snapshot in self._api.all(SNAPSHOT) if not snapshot.deleting]
        ):
            self.apply_actor(fromSnapshot=snapshot.name)

    def scale(self):
        for pool in self._any(self._api.all(POOL)):
            self._user.change(pool, replicas=self._random.randint(0, 6))

    def change_template(self):
        number = self._random.randint(1, 3)
        changes = (
            {"image": f"app:{number}"},
            {"securityContext": {"runAsUser": number}},
            {"workingDir": f"/{number}"},
        )
        for pool in self._any(self._api.all(POOL)):
            if self._random.random() < 0.15:
                self._world.tags[pool.spec["template"]["spec"]["containers"][0]["image"]] = (
                    self._world.new_id()
                )
            else:
                self._user.change_container(pool, **self._random.choice(changes))

    def change_copies(self):
        for pool in self._any(self._api.all(POOL)):
            self._user.change(pool, durability={"copies": self._random.randint(1, 3)})

    def drain_worker(self):
        for pod in self._any(self._api.pods("worker")):
            self._user.drain_worker(pod)
            delay = self._random.choice((0, 0.02, 0.5, 5, 100))
            self._world.clock.after(delay, lambda pod=pod: self._user.drain_worker(pod, False))

    def evict_worker(self):
        for pod in self._any(self._api.pods("worker")):
            self._api.remove(pod)

    def retry(self):
        for actor in self._any(
            [actor for actor in self._api.all(ACTOR) if actor.phase in ("Lost", "Failed")]
        ):
            self._user.retry(actor)

    def restart(self):
        for actor in self._any(self._api.all(ACTOR)):
            self._user.restart(actor)

    def revert(self):
        """Mostly to a Snapshot of the actor's own. Or to any, to none, or to one that does not exist."""
        random = self._random
        for actor in self._any(self._api.all(ACTOR)):
            every = [each for each in self._api.all(SNAPSHOT) if each.namespace == actor.namespace]
            own = [each for each in every if each.spec.get("actor") == actor.name]
            name = random.choice([each.name for each in own * 6 + every] + ["kept0", None])
            if random.random() < 0.5:
                self._user.revert(actor, name)
            else:
                self._user.change(actor, revertTo=name)

    def expire(self):
        for actor in self._any(self._api.all(ACTOR)):
            self._user.change(actor, expireAfter=self._random.choice(("30s", "30s", "5m", "7d", None)))

    def set_env(self):
        for actor in self._any(self._api.all(ACTOR)):
            self._user.change(actor, env=self._random.choice((from_secret("one"), from_secret("two"), None)))

    def change_secret(self):
        name, namespace = (
            self._random.choice(("one", "two")),
            self._random.choice(("default", "default", "other")),
        )
        if self._random.random() < 0.75:
            self._user.apply_secret(name, namespace)
        else:
            self._api.secrets.pop((namespace, name), None)

    def checkpoint_regularly(self):
        for pool in self._any(self._api.all(POOL)):
            self._user.change(pool, durability={"checkpointEvery": self._random.choice(("20s", "2m"))})
            # For a while only, or the cluster would never come to rest.
            stop = partial(self._user.change, pool, durability={"checkpointEvery": None})
            self._world.clock.after(self._random.choice((60, 300)), stop)

    def delete_actor(self):
        self._delete_any(ACTOR)

    def delete_snapshot(self):
        self._delete_any(SNAPSHOT)

    def delete_pool(self):
        self._delete_any(POOL)

    def _delete_any(self, kind):
        for obj in self._any(self._api.all(kind)):
            self._api.remove(obj)

    def delete_namespace(self):
        self._user.delete_namespace("other", self._random.choice((0, 5, 100)))
