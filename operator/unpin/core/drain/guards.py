"""What is done with a node's guards.

A guard is a pod whose finalizer and process keep a drain waiting. Its eviction is also how a drain is noticed.
"""

from collections.abc import Iterable, Iterator

from unpin.api import names
from unpin.core import manifests
from unpin.core.cluster.ledger import By
from unpin.core.cluster.nodes import GuardMark, NodeFacts, is_live, mark_of, why_stuck
from unpin.core.cluster.objects import Pod, key_of, node_key
from unpin.core.cluster.revisions import fingerprint
from unpin.core.cluster.view import View
from unpin.core.drain_machine import DrainState
from unpin.core.plan import Confirm, Delete, Patch, Plan, without_finalizer
from unpin.core.settings import GUARD_STARTS_WITHIN, backoff

_REPLACE_FAILED_GUARD_AFTER = 10.0
_LONGEST_BETWEEN_GUARDS = 300.0
_REMEMBER_STUCK_GUARD_FOR = 600.0
_MOST_GUARDS_IN_A_DRAIN = 3


class Guards:
    """The guards of one node. Each method adds to the plan."""

    def __init__(self, view: View, node: NodeFacts, now: float, plan: Plan) -> None:
        self._view, self._node, self._now, self._plan = view, node, now, plan
        self.pods = view.pods(By.GUARDS_ON_NODE, node.name)

    def any_evicted_under_a_signal(self) -> bool:
        """Whether a guard was evicted while the node was cordoned or tainted. Lifting that cancels the drain."""
        return any(guard.metadata.deleting and mark_of(guard) == GuardMark.SIGNALLED for guard in self.pods)

    def block_the_drain(self) -> None:
        """Keep every guard, so that the drain waits.

        None is replaced: a drain waits only for the pods that it listed at its start.
        """
        node, guards = self._node, self.pods
        all_failed = all(guard.finished for guard in guards) and len(guards) < _MOST_GUARDS_IN_A_DRAIN
        if not node.has_guard or (all_failed and not node.shutting_down):
            self._start_one()
        for guard in guards:
            if guard.metadata.deleting and node.signal and mark_of(guard) != GuardMark.SIGNALLED:
                self._plan.add(_marked(guard, GuardMark.SIGNALLED))

    def keep_one_running(self) -> None:
        """Have one guard that no drain has touched, and release the others once it runs."""
        view, name, plan = self._view, self._node.name, self._plan
        untouched = [
            g for g in self.pods if names.FINALIZER in g.metadata.finalizers and not g.metadata.deleting
        ]
        live = max(filter(is_live, untouched), key=lambda guard: guard.running, default=None)
        # The last failure says why the node has no guard, and when to try again.
        kept = live or max((guard for guard in untouched if guard.failure), key=_made_at, default=None)
        starting = live is not None and not live.running and not why_stuck(live, self._now)
        if kept and not starting and (others := [guard for guard in self.pods if guard is not kept]):
            # A drain that began before the new guard existed would wait for the old one alone.
            plan.add(Confirm(node_key(name), view.node_object(name)), Confirm(key_of(kept), kept))
            plan.add(*_releases(others))
        if live is None:
            self._start_one()
        elif live.trouble and (agent := self._newest_agent()) and _made_at(agent) > _made_at(live):
            plan.add(
                _marked(live, GuardMark.RETIRED)
            )  # the new agent may have an image or a secret that works

    def let_go(self, relies_on: Iterable[str], keep_running: bool) -> None:
        """Release the guards, after a live check of the nodes whose copies make that safe."""
        view, plan = self._view, self._plan
        guards = [guard for guard in self.pods if not self._is_kept_as_a_warning(guard)]
        if going := [guard for guard in guards if not is_live(guard)]:
            for other in relies_on:
                plan.add(Confirm(node_key(other), view.node_object(other)))
                plan.add(*(Confirm(key_of(guard), guard) for guard in view.pods(By.GUARDS_ON_NODE, other)))
            plan.add(*_releases(going))
        if not keep_running:
            # In two steps, so that no snapshot takes this node for its keeper while the guard is on its way out.
            plan.add(*(_marked(guard, GuardMark.RETIRED) for guard in guards if is_live(guard)))

    def release_at_once(self) -> None:
        self._plan.add(*_releases(self.pods))

    def watch_their_start(self) -> None:
        """Look at the node again when a guard that is starting would count as stuck."""
        for guard in self.pods:
            due = guard.unready_since + GUARD_STARTS_WITHIN
            if is_live(guard) and not guard.running and self._now < due:
                self._plan.look_again(due)

    def _is_kept_as_a_warning(self, guard: Pod) -> bool:
        """Whether a stuck guard stays for now. Without it, snapshots would choose this node again."""
        if self._node.leaving or not self._node.guard_trouble or not why_stuck(guard, self._now):
            return False
        draining = any(notes.state is DrainState.DRAINING for notes in self._view.notes.values())
        due = max(
            _made_at(guard) + _REMEMBER_STUCK_GUARD_FOR, self._now + GUARD_STARTS_WITHIN if draining else 0
        )
        if self._now < due:
            self._plan.look_again(due)
        return self._now < due

    def _start_one(self) -> None:
        """Make a guard, after a growing wait if the kubelet or the API server refused the last one."""
        node, now = self._node, self._now
        rejection = self._view.rejections.get(node_key(node.name))
        due, attempt = rejection.at + _REPLACE_FAILED_GUARD_AFTER if rejection else 0.0, 1
        failed = max((guard for guard in self.pods if guard.finished), key=_made_at, default=None)
        if failed and now < _made_at(failed) + 2 * _LONGEST_BETWEEN_GUARDS:
            wait = backoff(_attempt_of(failed), _REPLACE_FAILED_GUARD_AFTER, _LONGEST_BETWEEN_GUARDS)
            due, attempt = max(due, _made_at(failed) + wait), _attempt_of(failed) + 1
        if now < due:
            self._plan.look_again(due)
            return
        # The agent's image is on the node already, but a kubelet may want the credentials for it all the same.
        agent = self._newest_agent()
        image, secrets = (agent.image, agent.pull_secrets) if agent else (names.DEFAULT_IMAGE, ())
        self._plan.add(manifests.guard(node.name, image, fingerprint(node.uid, now), secrets, attempt))

    def _newest_agent(self) -> Pod | None:
        return max(self._view.pods(By.AGENTS_ON_NODE, self._node.name), key=_made_at, default=None)


def _made_at(pod: Pod) -> float:
    return pod.metadata.creation_timestamp.timestamp()


def _attempt_of(guard: Pod) -> int:
    attempt = guard.annotations.get(names.ATTEMPT_ANNOTATION, "")
    return int(attempt[:9]) if attempt.isascii() and attempt.isdecimal() else 1


def _marked(guard: Pod, mark: GuardMark) -> Patch:
    return Patch(guard, {"annotations": {names.GUARD_ANNOTATION: mark}})


def _releases(guards: Iterable[Pod]) -> Iterator[Patch | Delete]:
    for guard in guards:
        if names.FINALIZER in guard.metadata.finalizers:
            yield without_finalizer(guard)
        if not guard.grace_over:
            yield Delete(guard, grace=0)  # its process ignores SIGTERM
