"""The scenes of each row of the resume machine, with what the docs say must come of them.

A decision takes steps until no event applies, so a scene may end some steps after its row. Such scenes show
that the actor really passed through the row's target.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tests.unit.core.deciding import for_actor
from tests.unit.core.news import (
    FIRST,
    SIZE,
    actor,
    ago,
    copy,
    dead,
    job,
    node,
    origin,
    process,
    setback,
    snapshot,
    worker,
)
from tests.unit.core.plans import effects
from unpin.core.resume_machine import state_of


class Scene(NamedTuple):
    news: list
    ends_in: str
    ready: str  # the reason of the Ready condition
    effects: Sequence[str] = ()
    setback: tuple[str, int] | None = None  # the reason, and how many times in a row
    pause_attempt: int = 0

    def played(self):
        """The scene, with what really comes of its news."""
        plan, status = for_actor(self.news)
        failure = status.setback and (status.setback.reason, status.setback.count)
        attempt = status.run.pause_attempt if status.run else 0
        return Scene(
            self.news, state_of(status), status.reason("Ready"), effects(plan) or (), failure, attempt
        )


NO_SLOT = worker("w1", state="Starting", age=1)
LOST_SNAPSHOT = snapshot(on="", ready="SnapshotLost")
FORK, HOLD, RETRY = {"from_snapshot": "golden"}, {"on_worker_loss": "Hold"}, {"retry": 1}
RESTART = {"restart": 1}
REVERT, GOLDEN = {"spec": {"revert_to": "golden"}}, snapshot(name="golden", on="ab")
PAUSED_ON_DISK = [process("Paused"), snapshot(number=2)]
NEVER_READY = process("Ended", cause="Exited", was_ready=False)
CANCELLED = process("Ended", cause="Stopped", ran=False, was_ready=False)
STOPPED = process("Ended", cause="Stopped")
START, PAUSE = ["StartRun alice-2 on a"], ["PauseRun alice-2 on a"]
LOST, FAILED = setback("WorkerLost"), setback("StartFailed", count=3)
# Its last launch failed. This one began just now, and is not ready yet.
JUST_LAUNCHED = {"run": {"since": ago(0)}, "setback": setback("StartFailed")}
UNREADY = {"ready": False, "was_ready": False}
# A large actor's worker is being drained, and another node has a free one.
LARGE = process(large_bytes=SIZE)
MUST_MOVE = [worker("w1", drain="true"), worker("w2", on="b"), LARGE]
DRAFT_TAKEN = job("a", "Take", "Done", "alice-2-d1", digest="draft")


def _endings(state):
    """The rows that Launching, Running, PreCopying and Pausing share."""
    return {
        (state, "snapshot recorded", "Paused"): [
            Scene([actor(state, "Paused"), PAUSED_ON_DISK], "Paused", "Paused"),
            Scene([actor(state), PAUSED_ON_DISK, NO_SLOT], "Waiting", "WorkersStarting"),
        ],
        (state, "launch failed", "Waiting"): [
            Scene([actor(state), NEVER_READY], "Waiting", "StartFailed", (), ("StartFailed", 1)),
            Scene([actor(state, "Paused"), NEVER_READY], "Paused", "Paused"),
        ],
        (state, "too many failures", "Failed"): [
            Scene(
                [actor(state, setback=setback("StartFailed", count=2)), NEVER_READY],
                "Failed",
                "StartFailed",
                (),
                ("StartFailed", 3),
            )
        ],
        (state, "process lost, RollBack", "Waiting"): [
            Scene([actor(state), dead("a")], "Waiting", "WorkerLost", setback=("WorkerLost", 1)),
            Scene([actor(state, "Paused"), dead("a")], "Paused", "Paused"),
        ],
        (state, "restart on the files", "Waiting"): [
            Scene([actor(state, spec=RESTART), STOPPED, NO_SLOT], "Waiting", "WorkersStarting"),
        ],
        (state, "revert to a Snapshot", "Waiting"): [
            Scene([actor(state, **REVERT), GOLDEN, STOPPED, NO_SLOT], "Waiting", "WorkersStarting"),
        ],
        (state, "process lost, Hold", "Held"): [
            Scene(
                [actor(state, spec=HOLD), dead("a")],
                "Held",
                "WorkerLost",
                (),
                ("WorkerLost", 1),
                int(state == "Pausing"),
            )
        ],
    }


def _missing_state(state, wanted):
    """The rows that Paused and Waiting share."""
    ready = "Paused" if state == "Paused" else "WorkersStarting"
    earlier_pause = copy("a", id="earlier-1", origin=origin().but(actor_uid="earlier"))
    return {
        (state, "snapshot lost", "Stranded"): [
            Scene([actor(state, wanted, snapshot=FIRST), LOST_SNAPSHOT], "Stranded", "SnapshotLost")
        ],
        (state, "restart on the files", state): [
            Scene([actor(state, wanted, spec=RESTART, snapshot=FIRST), snapshot(), NO_SLOT], state, ready)
        ],
        (state, "revert to a Snapshot", state): [
            Scene([actor(state, wanted, **REVERT), GOLDEN, NO_SLOT], state, ready)
        ],
        (state, "earlier life found", "Orphaned"): [
            Scene([actor(state, wanted, runs=0), earlier_pause], "Orphaned", "RecoveryNeeded"),
            Scene(
                [actor(state, wanted, runs=0, spec=FORK, snapshot="golden"), earlier_pause],
                "Orphaned",
                "RecoveryNeeded",
            ),
        ],
    }


SCENES = {
    ("Paused", "run wanted", "Waiting"): [Scene([actor("Paused"), NO_SLOT], "Waiting", "WorkersStarting")],
    **_missing_state("Paused", "Paused"),
    ("Waiting", "pause wanted", "Paused"): [Scene([actor("Waiting", "Paused")], "Paused", "Paused")],
    ("Waiting", "slot reserved", "Fetching"): [
        Scene([actor("Waiting", snapshot=FIRST), snapshot(on="b")], "Fetching", "SnapshotMigrating")
    ],
    **_missing_state("Waiting", "Running"),
    ("Fetching", "copy on the node", "Launching"): [
        Scene([actor("Fetching", snapshot=FIRST), snapshot(on="a")], "Launching", "Restoring", START)
    ],
    ("Fetching", "reservation dropped", "Waiting"): [
        Scene([actor("Fetching"), node("a", cordoned=True)], "Waiting", "NoCapacity"),
        Scene([actor("Fetching", "Paused", setback=LOST)], "Paused", "Paused"),
    ],
    ("Launching", "process runs", "Running"): [
        Scene([actor("Launching"), process()], "Running", "Running"),
        Scene([actor("Launching", "Paused"), process()], "Pausing", "Pausing", PAUSE, pause_attempt=1),
        Scene(
            [actor("Launching", setback=FAILED), process(**UNREADY)],
            "Running",
            "Starting",
            (),
            ("StartFailed", 3),
        ),
    ],
    ("Launching", "launch cancelled", "Waiting"): [
        Scene([actor("Launching"), CANCELLED, NO_SLOT], "Waiting", "WorkersStarting"),
        Scene([actor("Launching", "Paused", setback=LOST), CANCELLED], "Paused", "Paused"),
    ],
    **_endings("Launching"),
    ("Running", "pause wanted", "Pausing"): [
        Scene([actor("Running", "Paused"), process()], "Pausing", "Pausing", PAUSE, pause_attempt=1)
    ],
    ("Running", "large, and must move", "PreCopying"): [
        Scene([actor("Running"), MUST_MOVE], "PreCopying", "Running", ["TakeDraft alice-2-d1 on a"])
    ],
    **_endings("Running"),
    ("PreCopying", "next round", "PreCopying"): [
        Scene(
            [actor("PreCopying"), MUST_MOVE, job("b", "Take", "Done", "alice-2-d1", new_bytes=SIZE)],
            "PreCopying",
            "Running",
            ["TakeDraft alice-2-d2 on a"],
        )
    ],
    ("PreCopying", "target changed", "PreCopying"): [
        Scene(
            [actor("PreCopying"), worker("w1", drain="true"), worker("w3", on="b"), LARGE, DRAFT_TAKEN],
            "PreCopying",
            "Running",
            ["FetchDraft alice-2-d1 on b"],
        )
    ],
    ("PreCopying", "drain cancelled", "Running"): [
        Scene([actor("PreCopying"), LARGE], "Running", "Running"),
        Scene(
            [actor("PreCopying", **JUST_LAUNCHED), process(**UNREADY)],
            "Running",
            "Starting",
            (),
            ("StartFailed", 1),
        ),
    ],
    ("PreCopying", "pause wanted", "Pausing"): [
        Scene(
            [actor("PreCopying"), MUST_MOVE, job("b", "Take", "Done", "alice-2-d1", new_bytes=1)],
            "Pausing",
            "Pausing",
            PAUSE,
            pause_attempt=1,
        )
    ],
    **_endings("PreCopying"),
    ("Pausing", "pause failed", "Running"): [
        Scene(
            [actor("Pausing", "Paused"), process(pause_attempt=1, pause_error="ouch")],
            "Running",
            "Running",
            (),
            ("CheckpointFailed", 1),
            1,
        ),
        Scene(
            [actor("Pausing", **JUST_LAUNCHED), process(pause_attempt=1, pause_error="ouch", **UNREADY)],
            "Running",
            "Starting",
            (),
            None,
            1,
        ),
    ],
    ("Pausing", "pause withdrawn", "Running"): [
        Scene([actor("Pausing"), process()], "Running", "Running", pause_attempt=1),
        Scene(
            [actor("Pausing", **JUST_LAUNCHED), process(**UNREADY)],
            "Running",
            "Starting",
            (),
            ("StartFailed", 1),
            1,
        ),
    ],
    ("Pausing", "disk full, hand over", "Pausing"): [
        Scene(
            [actor("Pausing", "Paused"), process(pause_attempt=1, pause_error="full", lacks_room=True)],
            "Pausing",
            "Pausing",
            PAUSE,
            None,
            2,
        )
    ],
    ("Pausing", "copy on another node", "Pausing"): [
        Scene(
            [
                actor("Pausing", "Paused", runs=3, run={"handover": {"number": 3}}),
                process("Pausing", pause_attempt=1),
                copy("a", "InMemory", "alice-3"),
                snapshot(on="b", number=3),
            ],
            "Pausing",
            "Pausing",
            ["FinishHandover alice-2 on a"],
            None,
            1,
        )
    ],
    **_endings("Pausing"),
    ("Failed", "retry changed", "Waiting"): [
        Scene([actor("Failed", setback=FAILED, spec=RETRY), NO_SLOT], "Waiting", "WorkersStarting")
    ],
    ("Failed", "restart on the files", "Waiting"): [
        Scene([actor("Failed", setback=FAILED, spec=RESTART), NO_SLOT], "Waiting", "WorkersStarting")
    ],
    ("Held", "restart on the files", "Waiting"): [
        Scene([actor("Held", setback=LOST, spec=HOLD | RESTART), dead("a")], "Waiting", "NoCapacity")
    ],
    **{
        (state, "revert to a Snapshot", "Waiting"): [
            Scene([actor(state, **REVERT, **status), GOLDEN, *more, NO_SLOT], "Waiting", "WorkersStarting")
        ]
        for state, status, more in (
            ("Failed", {"setback": FAILED}, []),
            ("Held", {"setback": LOST}, [STOPPED]),
            ("Stranded", {"snapshot": FIRST}, [LOST_SNAPSHOT]),
            ("Orphaned", {}, []),
        )
    },
    ("Failed", "pause wanted", "Paused"): [
        Scene([actor("Failed", "Paused", setback=FAILED)], "Paused", "Paused")
    ],
    ("Held", "retry changed", "Waiting"): [
        Scene([actor("Held", setback=LOST, spec=HOLD | RETRY), dead("a")], "Waiting", "NoCapacity")
    ],
    ("Held", "process runs", "Running"): [
        Scene([actor("Held", setback=LOST, spec=HOLD), process()], "Running", "Running"),
        Scene(
            [actor("Held", "Paused", setback=LOST, spec=HOLD), process()],
            "Pausing",
            "Pausing",
            PAUSE,
            pause_attempt=1,
        ),
        Scene([actor("Held", spec=HOLD, **JUST_LAUNCHED), process(**UNREADY)], "Running", "Starting"),
    ],
    ("Held", "snapshot recorded", "Paused"): [
        Scene([actor("Held", "Paused", setback=LOST, spec=HOLD), PAUSED_ON_DISK], "Paused", "Paused"),
        Scene(
            [actor("Held", setback=LOST, spec=HOLD), PAUSED_ON_DISK, NO_SLOT], "Waiting", "WorkersStarting"
        ),
    ],
    ("Stranded", "retry changed", "Waiting"): [
        Scene(
            [actor("Stranded", snapshot=FIRST, spec=RETRY), LOST_SNAPSHOT, NO_SLOT],
            "Waiting",
            "WorkersStarting",
        )
    ],
    ("Stranded", "snapshot found", "Waiting"): [
        Scene([actor("Stranded", snapshot=FIRST), snapshot(), NO_SLOT], "Waiting", "WorkersStarting"),
        Scene([actor("Stranded", "Paused", snapshot=FIRST, setback=LOST), snapshot()], "Paused", "Paused"),
    ],
    ("Orphaned", "retry changed", "Waiting"): [
        Scene([actor("Orphaned", spec=RETRY), NO_SLOT], "Waiting", "WorkersStarting")
    ],
    ("Orphaned", "recovered", "Paused"): [
        Scene([actor("Orphaned", "Paused", snapshot=FIRST), snapshot()], "Paused", "Paused"),
        Scene([actor("Orphaned", spec=FORK, snapshot="golden")], "Waiting", "SnapshotUnavailable"),
    ],
}
