"""What an actor's conditions and Events say."""

from tests.unit.core.deciding import for_actor
from tests.unit.core.news import FIRST, NAMESPACE, actor, copy, dead, process, rejected, snapshot
from tests.unit.core.plans import events, table
from unpin.core.cluster.objects import Key, Kind

UNREADY, NEW = {"ready": False, "was_ready": False}, {"finalizers": []}
PAUSED = actor("Paused", "Paused", snapshot=FIRST)
ADOPTED = snapshot(name="vm", origin=None, spec={"actor": None, "source": {"node": "a", "path": "vm"}})
STOPPED = [actor("Pausing", "Paused"), process("Paused"), copy("a", id="alice-2")]


@table(
    "news, type_, holds, reason",
    {
        "a process that is not ready yet": (
            [actor("Running"), process(**UNREADY)],
            "Ready",
            False,
            "Starting",
        ),
        "a restored one": (
            [actor("Running", snapshot=FIRST), snapshot(), process(**UNREADY)],
            "Ready",
            False,
            "Restoring",
        ),
        "one that passes its probes": ([actor("Running"), process()], "Ready", True, "Running"),
        "one that no longer does": ([actor("Running"), process(ready=False)], "Ready", False, "ProbeFailed"),
        "an actor that is created paused": (
            [actor(None, "Paused", metadata=NEW)],
            "Paused",
            True,
            "NeverStarted",
        ),
        "a fork that is created paused": (
            [actor(None, "Paused", metadata=NEW, spec={"from_snapshot": "golden"}), snapshot(name="golden")],
            "Paused",
            True,
            "Paused",
        ),
        "a pause whose Snapshot is not recorded yet": (STOPPED, "Paused", False, "Pausing"),
        "one whose Snapshot is refused": (
            [STOPPED, rejected(Key(Kind.ACTOR, NAMESPACE, "alice"))],
            "Paused",
            False,
            "CheckpointFailed",
        ),
        "one whose files have vanished": (
            [actor("Pausing", "Paused"), process("Paused")],
            "RolledBack",
            True,
            "WorkerLost",
        ),
        "a snapshot that can be reached": ([PAUSED, snapshot()], "Resumable", True, "Resumable"),
        "one that cannot": (
            [PAUSED, snapshot(ready="SnapshotUnavailable")],
            "Resumable",
            False,
            "SnapshotUnavailable",
        ),
        "one from another runtime": (
            [actor("Paused", "Paused", snapshot="vm"), ADOPTED],
            "Resumable",
            False,
            "NoCompatibleWorker",
        ),
    },
)
def test_a_condition(news, type_, holds, reason):
    status = for_actor(news).status
    assert (status.holds(type_), status.reason(type_)) == (holds, reason)


@table(
    "news, expected",
    {
        "none without a change": ([actor("Running"), process()], []),
        "none for a passing step": ([actor("Running", "Paused"), process()], []),
        "a launch that is ready": ([actor("Launching"), process()], ["Running"]),
        "a failed pause": (
            [actor("Pausing", "Paused"), process(pause_attempt=1, pause_error="ouch")],
            ["Running", "CheckpointFailed"],
        ),
        "a rollback": ([actor("Running"), dead("a")], ["WorkerLost", "RolledBack"]),
    },
)
def test_events(news, expected):
    assert events(for_actor(news).plan) == expected
