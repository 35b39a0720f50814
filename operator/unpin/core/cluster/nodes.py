"""A node as decisions see it: its Node, its agent and its guards, taken together."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from fnmatch import fnmatchcase

from unpin.api import names
from unpin.api.agent import Machine
from unpin.api.reasons import Reason
from unpin.api.snapshot import Snapshot
from unpin.core.cluster.inventory import Inventory
from unpin.core.cluster.objects import Node, Pod, Role
from unpin.core.settings import GUARD_STARTS_WITHIN, SILENT_AFTER, Settings

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
# Those of kubeadm, now and before 1.24, and those of RKE.
_CONTROL_PLANE = tuple(
    f"node-role.kubernetes.io/{role}" for role in ("control-plane", "master", "controlplane", "etcd")
)


class Link(Enum):
    CONNECTED = auto()
    RECONNECTING = auto()  # no evidence, and no cause for alarm yet
    SILENT = auto()


class GuardMark(StrEnum):
    """The values of a guard's annotation."""

    SIGNALLED = "Signalled"  # evicted under a cordon or taint, so lifting that cancels the drain
    RETIRED = "Retired"  # about to be removed: nothing may begin to rely on it


@dataclass(frozen=True, slots=True)
class NodeFacts:
    name: str
    uid: str = ""  # empty if there is no such Node
    link: Link = Link.SILENT
    disk: str = ""
    host: str = ""
    machine: Machine | None = None
    unfit: str = ""
    disk_full: bool = False  # past its high watermark
    room: int | None = None  # bytes that are left for pauses, if its agent says
    passes_env: bool = False  # whether its agent can give an actor variables of its own
    has_gates: bool = False  # whether its agent can close a worker to all but the gateway
    control_plane: bool = False  # and tainted to keep tenants off it
    signal: str = "its Node is deleted"  # what, other than an eviction, says that it is leaving
    evicted: bool = False
    terminating: bool = True
    written_off: bool = False
    shutting_down: bool = False
    # Only a guard that runs holds every tool. Autoscalers overlook a failed one, and Karpenter ends a pending one.
    guarded: bool = False  # by a running guard that no drain has touched
    guard_runs: bool = False  # even one that a drain has evicted, but none that is about to be released
    has_guard: bool = False  # in any state, which is enough for kubectl drain
    guard_trouble: str = ""  # why no guard can run, and what to do

    @property
    def connected(self) -> bool:
        return self.link is Link.CONNECTED

    @property
    def transfer_address(self) -> str:
        """Where other agents fetch from, as host:port."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{names.TRANSFER_PORT}"

    @property
    def keeps_files(self) -> bool:
        """Whether its agent can save an ended run's files, and start an actor on files."""
        return bool(self.machine and self.machine.snapshot_format)

    def can_start_on(self, snapshot: Snapshot | None) -> bool:
        """Whether its agent can start an actor on that snapshot's files, in the format that they have."""
        origin = snapshot.status.origin if snapshot else None
        needed = (origin.machine.snapshot_format if origin else None) or 1
        return bool(self.machine and (self.machine.snapshot_format or 0) >= needed)

    @property
    def leaving(self) -> str:
        """Why the node is leaving, or nothing if it stays. One that is leaving gets no actors and no copies."""
        return self.signal or ("its guard is evicted" if self.evicted else "")

    @property
    def emptying(self) -> bool:
        """Whether running actors must go too."""
        return self.evicted or self.terminating

    @property
    def safe(self) -> bool:
        """Whether a verified copy here lets another node go."""
        return self.connected and self.guarded and not self.leaving

    def has_room(self, size: int) -> bool:
        return self.room is None or self.room >= size

    def takes_vital(self, size: int) -> bool:
        """Whether it has room for a copy so urgent that it may pass the disk's watermark."""
        return not self.disk_full or (self.room is not None and self.room >= size)

    @property
    def awaits_guard(self) -> bool:
        """Whether no guard runs now, and one soon will. A drain under way may never let a guard run."""
        return not (self.guard_runs or self.guard_trouble or (self.leaving and self.has_guard))


def mark_of(guard: Pod) -> str:
    return guard.annotations.get(names.GUARD_ANNOTATION, "")


def is_live(guard: Pod) -> bool:
    return not (guard.metadata.deleting or guard.finished or mark_of(guard) == GuardMark.RETIRED)


def is_evicted(guard: Pod, signal: str) -> bool:
    mark = mark_of(guard)
    return guard.metadata.deleting and (not mark or (mark == GuardMark.SIGNALLED and bool(signal)))


def why_stuck(guard: Pod, now: float) -> str:
    """Why a guard that no drain has touched does not run, if it is past hoping."""
    if guard.running or guard.metadata.deleting or mark_of(guard) == GuardMark.RETIRED:
        return ""
    if guard.finished:
        return guard.failure
    if guard.trouble:
        return guard.trouble[1]
    overdue = now >= guard.unready_since + GUARD_STARTS_WITHIN
    return f"it has not started in {GUARD_STARTS_WITHIN:.0f} s" if overdue else ""


def _guard_trouble(guards: Sequence[Pod], refusal: str, now: float) -> str:
    if any(guard.running and is_live(guard) for guard in guards):
        return ""
    if refusal:
        return f"{refusal.rstrip('.')}. Allow the operator to create that pod in {names.SYSTEM_NAMESPACE}."
    for guard in sorted(guards, key=lambda guard: guard.metadata.creation_timestamp, reverse=True):
        if cause := why_stuck(guard, now):
            return f"{cause.rstrip('. ')}. {_remedy(guard)}"
    return ""


def _remedy(guard: Pod) -> str:
    if guard.failure.startswith("OutOfpods"):
        return "Move a pod off the node, or raise its kubelet's maxPods."
    if guard.trouble and guard.trouble[0] is Reason.IMAGE_PULL_FAILED:
        return "Give the unpin-agent DaemonSet a pull secret for its image, which guards use too."
    return f"See kubectl describe pods -n {names.SYSTEM_NAMESPACE} -l {names.ROLE_LABEL}={Role.GUARD}."


def _taint(node: Node, patterns: Sequence[str]) -> str:
    found = (taint for taint in node.taints if any(fnmatchcase(taint, pattern) for pattern in patterns))
    return next((f"it has the taint {taint}" for taint in found), "")


def is_control_plane(node: Node) -> bool:
    return bool(_taint(node, _CONTROL_PLANE))


def _signals(node: Node | None, settings: Settings) -> tuple[str, str, str]:
    """Why the node is written off, why it is terminating, and why it is leaving. Each implies the next."""
    if node is None:
        return "", "its Node is deleted", "its Node is deleted"
    written_off = "it is abandoned" if node.abandoned else _taint(node, [OUT_OF_SERVICE])
    shutdown = "it is shutting down" if node.shutting_down else ""
    terminating = written_off or shutdown or _taint(node, settings.termination_taints)
    leaving = (
        terminating
        or _taint(node, settings.leaving_taints)
        or ("its Node is being deleted" if node.metadata.deleting else "")
        or ("it is cordoned" if node.cordoned else "")
    )
    return written_off, terminating, leaving


def _link(node: Node | None, inventory: Inventory, now: float) -> Link:
    if inventory.lost_at is None:
        return Link.CONNECTED
    hopeful = now < inventory.lost_at + SILENT_AFTER and (node is None or node.ready)
    return Link.RECONNECTING if hopeful else Link.SILENT


def describe(
    name: str,
    node: Node | None,
    inventory: Inventory,
    agents: Sequence[Pod],
    guards: Sequence[Pod],
    settings: Settings,
    now: float,
    guard_refusal: str = "",
) -> NodeFacts:
    """Put together the facts about one node."""
    written_off, terminating, signal = _signals(node, settings)
    guards = [guard for guard in guards if names.FINALIZER in guard.metadata.finalizers]
    reachable = [pod for pod in agents if pod.ip and not pod.finished]
    agent = max(reachable, key=lambda pod: pod.metadata.creation_timestamp, default=None)
    header, link = inventory.header, _link(node, inventory, now)
    return NodeFacts(
        name=name,
        uid=node.metadata.uid if node else "",
        link=link,
        disk=header.disk if header else "",
        host=agent.ip if agent else "",
        machine=header.machine if header else None,
        unfit=header.unfit if header else "",
        disk_full=header.disk_full if header else False,
        room=header.room_bytes if header else None,
        passes_env=header.passes_env if header else False,
        has_gates=header.has_gates if header else False,
        control_plane=bool(node and is_control_plane(node)),
        signal=signal,
        evicted=any(is_evicted(guard, signal) for guard in guards),
        terminating=bool(terminating),
        written_off=bool(written_off),
        shutting_down=bool(node and node.shutting_down),
        guarded=any(guard.running and is_live(guard) for guard in guards),
        guard_runs=any(guard.running and mark_of(guard) != GuardMark.RETIRED for guard in guards),
        has_guard=bool(guards),
        guard_trouble="" if link is Link.SILENT else _guard_trouble(guards, guard_refusal, now),
    )
