"""Every row of the resume machine, and the proof that each row decides."""

import pytest

from tests.unit.core.actor.scenes import SCENES
from unpin.core.resume_machine import TRANSITIONS, State

each_row = pytest.mark.parametrize(("state", "event", "target"), SCENES)

# The changes of a row that alter no behaviour. Only `test_every_row_has_a_scene` fails for these.
# From these wrong targets the same decision goes on to the right one, and nothing is done on the way.
LEADS_BACK = {
    # The wrong target has the same event.
    ("Paused", "snapshot lost"): {"Waiting"},
    ("Waiting", "snapshot lost"): {"Paused"},
    ("Waiting", "pause wanted"): {"Failed"},
    ("Failed", "pause wanted"): {"Waiting"},
    # A pause that has no cause is withdrawn.
    ("PreCopying", "drain cancelled"): {"Pausing"},
    # The actor's spec.state chooses between Paused and Waiting at once.
    **{(state, "retry changed"): {"Paused"} for state in ("Failed", "Held", "Stranded", "Orphaned")},
    ("Orphaned", "recovered"): {"Waiting"},
    ("Paused", "restart on the files"): {"Waiting", "Failed", "Stranded"},
    ("Waiting", "restart on the files"): {"Paused", "Stranded"},
    **{
        (state, "restart on the files"): {"Paused"}
        for state in ("Launching", "Running", "PreCopying", "Pausing", "Failed", "Held")
    },
    ("Paused", "revert to a Snapshot"): {"Waiting", "Failed", "Stranded"},
    ("Waiting", "revert to a Snapshot"): {"Paused", "Stranded"},
    **{
        (state, "revert to a Snapshot"): {"Paused", "Stranded"}
        for state in set(State) - {"Paused", "Waiting", "Fetching", "Orphaned"}
    },
    ("Orphaned", "revert to a Snapshot"): {"Paused", "Stranded", "Orphaned"},
    # The same. And a Stranded actor finds its snapshot at once.
    **{
        (state, "snapshot recorded"): {"Waiting", "Stranded"}
        for state in ("Launching", "Running", "PreCopying", "Pausing", "Held")
    },
}


def passes(scene):
    try:
        return scene.played() == scene
    except AssertionError:  # the core's own, if the status does not stand for the target
        return False


def test_every_row_has_a_scene():
    rows = {(state, event, target) for state, row in TRANSITIONS.items() for event, target in row.items()}
    assert rows == SCENES.keys()


@each_row
def test_a_row(state, event, target):
    scenes = SCENES[state, event, target]
    assert scenes[0].ends_in == target
    for scene in scenes:
        assert scene.played() == scene


@each_row
def test_any_other_target_fails_a_scene_of_the_row(monkeypatch, state, event, target):
    for wrong in set(State) - {target} - LEADS_BACK.get((state, event), set()):
        monkeypatch.setitem(TRANSITIONS[state], event, wrong)
        assert not all(map(passes, SCENES[state, event, target])), wrong
