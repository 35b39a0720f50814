"""The model's account of copies: when one may be deleted, and when a node may be let go."""

from dataclasses import replace
from math import inf

from tests.sim.harness.api_server import ACTOR, NODE, POD, POOL, SNAPSHOT
from unpin.api.agent import Holding

# Nobody can act on a fault the moment it happens: a watch lags, and a command may already be on its way.
LAG = 120


def address_of(snapshot):
    number = snapshot.name.rpartition("-")[2]
    return snapshot.namespace, snapshot.status.get("id") or f"{snapshot.owner}-{number}"


def is_checkpoint(snapshot):
    """Whether the operator took it during a run."""
    return bool(snapshot.owner) and not snapshot.name.rpartition("-")[2].isdecimal()


def wanted_copies(api, snapshot):
    pool = api.find(POOL, snapshot.namespace, snapshot.status.get("origin", {}).get("pool"))
    return snapshot.spec.get("copies") or (pool.spec.get("durability", {}) if pool else {}).get("copies", 2)


class Safety:
    def __init__(self, world, fail):
        self._world, self._api, self._fail = world, world.api, fail
        self._made = set()  # (disk, address)
        self._lost_at = {}  # by address: when a fault last took a copy
        self._recorded = (
            set()
        )  # deletions: (address, node), (address, None) for all copies, or an actor's UID
        self._written_off = {}  # by machine: until when
        self._staying = {}  # by machine: until when it was guarded and not leaving
        self._left_at = {}  # by machine: when it was last seen to be leaving, or to stop leaving, or to be new
        self._leaving = set()
        self._cramped_at = -inf  # when a change last let the cluster hold more copies
        self._asked = set()
        self._of_pauses = set()  # the UIDs of Snapshots that an actor has owned
        self.contents = {}  # of every snapshot so far, by address
        self.revisions = {}  # all that each pool has recorded, by its UID

    def holders(self, address, good=True):
        copies = ((machine, machine.disk.copies.get(address)) for machine in self._world.machines.values())
        return [m for m, copy in copies if copy and (copy.good if good else copy.state is Holding.VERIFIED)]

    def was_written_off(self, machine, since):
        return self._written_off.get(machine, -inf) >= since

    def stayed_fit_since(self, machine, since):
        return (
            not machine.troubled_since(since)
            and self._left_at.get(machine, inf) < since
            and not machine.leaving
        )

    def start_asked(self, machine, command):
        self._asked.add(command.id)

    def was_asked_to_start(self, id_):
        return id_ in self._asked or any(
            key[1] == id_ for m in self._world.machines.values() for key in m.disk.runs
        )

    def copy_made(self, machine, address, content):
        self._world.say(machine.name, "has a copy of", address[1])
        self._made.add((machine.disk.id, address))
        self.contents[address] = content

    def handed_over(self, address):
        if not any(made == address for _, made in self._made):
            self._fail(3, f"a process is killed for {address[1]}, which never reached a disk")

    def load_starved(self, process):
        """The operator must bring the copy to a process that lacks pages, if any node could give it."""
        since, machine = self._world.now - 2 * LAG, process.machine
        steady = [m.name for m in self.holders(process.lacks) if not m.troubled_since(since)]
        is_looked_after = self._world.model.clear_at < since and self.needed_by(process.lacks)
        if steady and is_looked_after and not machine.troubled_since(since):
            self._fail(8, f"{process.command.id} on {machine.name} gets no pages, though {steady} has them")
        machine.trouble("load starved")

    def damage_found(self, machine, address):
        self._lost_at[address] = self._world.now
        machine.trouble("damage")

    def disk_destroyed(self, machine):
        self._lost_at |= dict.fromkeys(machine.disk.copies, self._world.now)

    def _recently_lost(self, address):
        return self._lost_at.get(address, -inf) > self._world.now - LAG

    def needed_by(self, address):
        """The actor that would resume from it, or the Snapshot of a user that stands for it."""
        if address[0] in self._api.closed_namespaces:
            return None
        for snapshot in self._api.all(SNAPSHOT):
            if address_of(snapshot) == address and not snapshot.owner and not snapshot.deleting:
                return snapshot.name
        for actor in self._api.all(ACTOR):
            current, run = self._world.snapshot_of(actor), actor.status.get("run", {})
            numbers = run.get("number"), run.get("handover", {}).get("number")
            pausing_into = any(address[1] == f"{actor.uid}-{number}" for number in numbers)
            if not actor.deleting and (pausing_into or (current and address_of(current) == address)):
                return actor.name
        return None

    def copy_deleted(self, machine, address, copy):
        self._world.say(machine.name, "deletes its copy of", address[1])
        if copy.state is not Holding.VERIFIED or self._has_no_name(address):
            return
        survives = self.holders(address, good=False) or self._world.store.whole(address)
        if (
            (user := self.needed_by(address))
            and not survives
            and not self._recently_lost(address)
            and copy.good
        ):
            self._fail(
                1, f"the last copy of {address[1]}, on {machine.name}, is deleted while {user} needs it"
            )
        owner = copy.content.origin and copy.content.origin.actor_uid
        on_record = self._recorded & {(address, machine.name), (address, None), owner}
        if (
            not on_record
            and address[0] not in self._api.closed_namespaces
            and not self._is_superseded(address, owner)
        ):
            self._fail(1, f"{machine.name}'s copy of {address[1]} is deleted, and no deletion is on record")

    def _has_no_name(self, address):
        """A tenant has kept another Snapshot under the name that this pause needs."""
        uid, _, number = address[1].rpartition("-")
        actor = self._api.by_uid.get(uid)
        named = actor and self._api.find(SNAPSHOT, address[0], f"{actor.name}-{uid[:5]}-{number}")
        if kept := bool(named and named.deleting and address_of(named) != address):
            self._world.model.processes[address[1]].machine.trouble("name taken")
        return kept

    def purged(self, address):
        if (user := self.needed_by(address)) and not self.holders(address, good=False):
            self._fail(
                1, f"the last copy of {address[1]}, in the object store, is deleted while {user} needs it"
            )

    def _is_superseded(self, address, owner):
        actor = self._api.by_uid.get(owner)
        current = actor and self._world.snapshot_of(actor)
        uid, _, number = address[1].rpartition("-")
        is_pause = bool(current) and address_of(current)[1].startswith(uid)
        return is_pause and uid == owner and int(address_of(current)[1].rpartition("-")[2]) > int(number)

    def check_record(self, old, new):
        address = address_of(new)
        if old and old.status.get("digest") and old.status["digest"] != new.status.get("digest"):
            self._fail(1, f"the digest of {new.name} changes")
        for copy in new.status.get("copies", ()):
            if copy["state"] == "Verified" and (copy["disk"], address) not in self._made:
                self._fail(6, f"{new.name} is shown as verified on {copy['node']}, which never had it")
        stored = new.status.get("objectStore", {}).get("state") == "Stored"
        if stored and not new.deleting and not self._world.store.whole(address):
            self._fail(6, f"{new.name} is shown as stored, and is not whole in the object store")
        if new.reason() == "SnapshotLost" != (old and old.reason()):
            since = self._world.now - LAG
            if steady := [m.name for m in self.holders(address) if not m.troubled_since(since)]:
                self._fail(8, f"{new.name} is said to be lost, while {steady} has it")

    def changed(self, old, new):
        obj, now = new or old, self._world.now
        if obj.kind == NODE or (obj.kind == POD and obj.role == "guard"):
            self._node_changed(self._world.machines[obj.node or obj.name], old, new)
        elif obj.kind == POOL:
            self.revisions.setdefault(obj.uid, set()).update(
                r["name"] for r in obj.status.get("revisions", ())
            )
            if not old or not new or old.spec != new.spec:
                self._cramped_at = now
        elif obj.kind == ACTOR and (not new or new.deleting):
            self._recorded.add(obj.uid)
        elif obj.kind == SNAPSHOT:
            self._of_pauses.update([obj.uid] if obj.owner else [])
            deleting = (copy["node"] for copy in obj.status.get("copies", ()) if copy["state"] == "Deleting")
            self._recorded.update((address_of(obj), node) for node in deleting)
            if not new or new.deleting:
                self._recorded.add((address_of(obj), None))
                if self._api.by_operator and not old.deleting:
                    self._check_retirement(old)

    def _node_changed(self, machine, old, new):
        now, off = self._world.now, machine.written_off
        machine.trouble("written off", off)
        if machine.leaving or machine in self._leaving or machine not in self._left_at:
            self._left_at[machine] = now
        (self._leaving.add if machine.leaving else self._leaving.discard)(machine)
        if off or self._written_off.get(machine) == inf:
            self._written_off[machine] = inf if off else now
        held = [guard for guard in self._api.pods("guard", machine.name) if guard.finalizers]
        staying = any(guard.phase == "Running" for guard in held) and not machine.leaving
        if staying or self._staying.get(machine) == inf:
            self._staying[machine] = inf if staying else now
        self._cramped_at = now if (new or old).kind == NODE or not staying else self._cramped_at
        released = old and old.kind == POD and old.finalizers and not (new and new.finalizers)
        if released and not held and self._api.by_operator:
            self.check_release(machine, "its last guard is released")

    def check_release(self, machine, how):
        """Invariant 4. Another node counts if it was guarded and staying when the operator last could have looked."""
        since = self._world.now - LAG
        if self.was_written_off(machine, since):
            return
        blurred = self._world.model.clear_at > self._world.now - 1
        for container in machine.kubelet.containers.values():
            for process in container.processes:
                if (actor := self._api.by_uid.get(process.actor_uid)) and not self._api.is_ending(actor):
                    self._fail(4, f"{machine.name} runs {actor.name}, and {how}")
        for address, copy in machine.disk.copies.items():
            if not copy.good or not (user := self.needed_by(address)) or self._recently_lost(address):
                continue
            others = [other for other in self.holders(address, good=False) if other is not machine]
            looked_at = since if blurred or "drain" in how else self._world.now - 1
            safe = any(
                self._staying.get(other, -inf) >= looked_at or self._took_over(other) for other in others
            )
            if not safe and not self._world.store.whole(address):
                self._fail(4, f"{machine.name} holds the only copy of {address[1]} for {user}, and {how}")

    def _took_over(self, other):
        """A node that was relied on may begin to leave afterwards, or fail. Then it is the one that is held."""
        guards = self._api.pods("guard", other.name)
        return other in self._staying and (other.written_off or any(guard.finalizers for guard in guards))

    def _is_of_no_pause(self, snapshot):
        """It is of a handover that may be called off, or it has the name that a pause needs, and another id."""
        actor = self._world.actor(snapshot.name.rsplit("-", 2)[0], snapshot.namespace)
        run = actor.status.get("run", {}) if actor else {}
        id_, number = address_of(snapshot)[1], snapshot.name.rpartition("-")[2]
        if not run or not snapshot.name.startswith(f"{actor.name}-{actor.uid[:5]}-"):
            return False
        is_handover = number == str(run.get("handover", {}).get("number"))
        return is_handover or (number == str(run["number"]) and id_ != f"{actor.uid}-{number}")

    def _check_end_of_checkpoint(self, snapshot, actor):
        """A later state of the actor must be on a disk, or have been there until a fault."""
        if snapshot.name == actor.status.get("snapshot"):
            self._fail(1, f"the operator deletes {snapshot.name}, which {actor.name} would resume from")
        if not snapshot.status.get("digest"):
            return
        addresses = list(self.contents)  # in the order of their first copies
        later = [
            address
            for address in addresses[addresses.index(address_of(snapshot)) + 1 :]
            if (origin := self.contents[address].origin) and origin.actor_uid == actor.uid
        ]
        # It may have been made afterwards, as a clone of the pause that ended its run.
        own = self.contents[address_of(snapshot)]
        later += [
            a
            for a, other in self.contents.items()
            if other is not own and replace(other, digest=own.digest) == own
        ]
        if not any(
            self.holders(a, good=False) or self._world.store.whole(a) or self._recently_lost(a) for a in later
        ):
            self._fail(1, f"{snapshot.name} is deleted, and no later state of {actor.name} is kept")

    def _check_retirement(self, snapshot):
        actor, now = self._api.by_uid.get(snapshot.owner), self._world.now
        if self._is_of_no_pause(snapshot):
            return
        if snapshot.uid not in self._of_pauses:
            self._fail(1, f"the operator deletes {snapshot.name}, which is a user's")
        if is_checkpoint(snapshot) and actor and not self._api.is_ending(actor):
            self._check_end_of_checkpoint(snapshot, actor)
            return
        if not actor or self._api.is_ending(actor) or not (successor := self._world.snapshot_of(actor)):
            return
        if successor.uid == snapshot.uid:
            self._fail(1, f"the operator deletes {snapshot.name}, which {actor.name} would resume from")
        address, machines = address_of(successor), self._world.machines.values()
        able = [m for m in machines if not m.leaving and not m.troubled_since(now - LAG)]
        allowed = 1 if self._cramped_at > now - LAG else max(1, len(able))
        have = len(self.holders(address, good=False)) + self._world.store.whole(address)
        if have < min(wanted_copies(self._api, successor), allowed) and not self._recently_lost(address):
            self._fail(1, f"{snapshot.name} is deleted while its successor has only {have} copies")
