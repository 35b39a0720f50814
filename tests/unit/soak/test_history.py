"""The checker of one actor, against the real program's state and a status that the test makes up."""

from pathlib import Path

import pytest

from tests.soak import program
from tests.soak.history import History
from tests.soak.violation import Kind
from tests.unit.soak.objects import thing


class Story:
    def __init__(self, file):
        self.state = program.State("alice", file)
        self.harmed, self.found = {}, []
        self.destroyed = set()
        self.history = History("alice", self.harmed, self.destroyed.__contains__)
        self.spec = {"onWorkerLoss": "RollBack", "retry": 0}
        self.now, self.runs, self.snapshot, self.rolled_back = 0, 0, None, False
        self.fresh = self.save()
        self.start()

    def show(self, phase, running, **more):
        self.now += 100
        run = {"number": self.runs, "worker": "worker", "node": "node", **more} if running else None
        true = ["Ready"] * (phase == "Running") + ["RolledBack"] * self.rolled_back
        status = {"runs": self.runs, "run": run, "snapshot": self.snapshot, "retry": self.spec["retry"]}
        self._note(self.history.see_status(thing("alice", self.spec, true, phase=phase, **status), self.now))

    def _note(self, violations):
        self.found += [violation.kind for violation in violations]

    def save(self):
        return self.state.memory[:], self.state.count, self.state.mark

    def load(self, saved):
        self.state.memory[:], self.state.count, self.state.mark = saved
        self.state.file.write_text(self.state.mark)

    def start(self, saved=None):
        if saved:
            self.load(saved)
        self.runs += 1
        self.show("Running", True)

    def call(self, heard=True, earliest=None):
        self.state.step(*self.history.next_step())
        if heard:
            self._note(self.history.see_answer(self.state.describe(), earliest or self.runs, self.runs))

    def pause(self):
        self.snapshot, self.rolled_back = f"alice-{self.runs}", False
        self.show("Paused", False)
        return self.save()

    def lose(self, shown=True, harmed="worker"):
        self.harmed[harmed] = self.now
        self.rolled_back |= shown
        self.show("Pending", False)


@pytest.fixture
def story(tmp_path):
    return Story(tmp_path / "mark")


@pytest.fixture
def saved(story):
    """The actor has resumed from this, and gone on."""
    story.call()
    story.start(saved := story.pause())
    story.call()
    story.call()
    return saved


def test_pauses_unheard_steps_and_shown_rollbacks_pass(story):
    for _ in range(3):
        for step in range(program.STRIDE):
            story.call(heard=step % 3 != 1)
        story.start(saved := story.pause())
        story.call()
        story.call()
        story.lose()
        story.start(saved)
        story.call()
    assert (story.found, story.history.rollbacks, len(story.history.pauses)) == ([], 3, 3)


def test_a_rollback_counts_as_shown_though_a_pause_has_cleared_it(story, saved):
    story.lose()
    story.start(saved)
    story.start(story.pause())
    story.call()
    assert (story.found, story.history.rollbacks) == ([], 1)


def test_an_answer_that_may_be_of_the_next_run_is_not_expected_in_the_snapshot(story):
    story.call()
    story.start(saved := story.pause())
    story.call(earliest=1)
    story.call()
    story.lose()
    story.start(saved)
    story.call()
    assert (story.found, story.history.rollbacks) == ([], 1)


def test_a_rollback_that_is_not_shown_fails(story, saved):
    story.lose(shown=False)
    story.start(saved)
    story.call()
    assert story.found == [Kind.SILENT_ROLLBACK]


def test_a_resume_from_an_older_snapshot_fails(story, saved):
    story.pause()
    story.start(saved)
    story.call()
    assert story.found == [Kind.LOST_PAUSE]


def test_a_shown_rollback_to_before_an_acknowledged_pause_fails(story, saved):
    story.lose()
    story.start(story.fresh)
    story.call()
    assert story.found == [Kind.LOST_PAUSE]


@pytest.mark.parametrize(
    ("destroyed", "shown", "found"),
    [
        ("alice-2", True, []),
        ("alice-2", False, [Kind.SILENT_ROLLBACK]),
        ("alice-1", True, [Kind.LOST_PAUSE]),
    ],
)
def test_a_wipe_excuses_only_the_pause_that_it_destroyed_and_only_if_that_is_shown(
    story, saved, destroyed, shown, found
):
    story.pause()
    story.destroyed.add(destroyed)
    story.rolled_back = shown
    story.start(story.fresh)
    story.call()
    assert story.found == found
    assert story.history.last_pause_is_destroyed == (destroyed == "alice-2")


def judge_fork(story, before, saved):
    """What is found when a fork that is taken now answers from a saved state."""
    fork = story.history.fork("bob", before)
    story.load(saved)
    return [each.kind for each in fork.see_answer(story.state.describe(), 1, 1)]


def test_a_fork_has_its_origins_memory_from_between_the_request_and_the_checkpoint(story, saved):
    before = story.history.last_answer
    story.call()
    checkpoint = story.save()
    story.call()
    assert judge_fork(story, before, checkpoint) == []
    assert judge_fork(story, before, saved) == [Kind.LOST_PAUSE]


def test_a_fork_may_be_older_if_its_origin_was_lost_meanwhile(story, saved):
    before = story.history.last_answer
    story.lose(shown=False)
    assert judge_fork(story, before, saved) == []


def test_a_fork_with_a_state_from_after_its_checkpoint_fails(story, saved):
    fork = story.history.fork("bob", story.history.last_answer)
    story.call()
    assert [each.kind for each in fork.see_answer(story.state.describe(), 1, 1)] == [Kind.CORRUPT]


def test_a_step_whose_file_cannot_be_written_is_not_taken(story, saved):
    file, story.state.file = story.state.file, Path("/dev/full")
    with pytest.raises(OSError, match="No space"):
        story.call()
    story.state.file = file
    story.call()
    assert story.found == []


def test_an_earlier_rollback_does_not_excuse_a_lost_pause(story, saved):
    story.lose()
    story.start(saved)
    story.call()
    story.call()
    story.pause()
    story.start(saved)
    story.call()
    assert story.found == [Kind.LOST_PAUSE]


def test_a_state_of_an_abandoned_branch_fails_though_its_count_is_higher(story, saved):
    story.call()
    abandoned = story.save()
    story.lose()
    story.start(saved)
    story.call()
    story.call()
    story.pause()
    story.start(abandoned)
    story.call()
    assert story.found == [Kind.LOST_PAUSE]


@pytest.mark.parametrize(
    ("harmed", "found"), [("alice", []), ("worker", []), ("node", []), ("bob", [Kind.NEEDLESS_LOSS])]
)
def test_a_loss_needs_a_fault_that_explains_it(story, saved, harmed, found):
    story.lose(harmed=harmed)
    assert story.found == found


def test_a_fault_before_the_run_explains_nothing(story):
    story.harmed["worker"] = story.now
    story.start(story.pause())
    story.lose(harmed="bob")
    assert story.found == [Kind.NEEDLESS_LOSS]


@pytest.mark.parametrize(("retry", "found"), [(1, []), (0, [Kind.NOT_HELD])])
def test_a_held_actor_waits_for_retry(story, retry, found):
    story.spec["onWorkerLoss"] = "Hold"
    story.harmed["worker"] = story.now
    story.show("Lost", True)
    story.spec = story.spec | {"retry": retry}
    story.lose()
    assert story.found == found


def flip_a_bit(state):
    state.memory[5 * program.PAGE + 17] ^= 1


def keep_an_old_page(state):
    state.memory[program.PAGE : 2 * program.PAGE] = program.page("alice", 1, 0)


def swap_two_pages(state):
    first, second = slice(0, program.PAGE), slice(9 * program.PAGE, 10 * program.PAGE)
    state.memory[first], state.memory[second] = state.memory[second], state.memory[first]


def take_another_actors_memory(state):
    state.memory = program.State("bob", state.file).memory


def lose_the_file(state):
    state.file.unlink()


def invent_a_state(state):
    state.mark = "bob-3"


@pytest.mark.parametrize(
    "damage",
    [flip_a_bit, keep_an_old_page, swap_two_pages, take_another_actors_memory, lose_the_file, invent_a_state],
)
def test_damage_fails(story, saved, damage):
    story.call(heard=False)  # so that the next call writes nothing
    damage(story.state)
    story.call()
    assert story.found == [Kind.CORRUPT]


@pytest.mark.parametrize("launched", [False, True])
def test_a_run_that_was_lost_is_remembered_until_the_next_pause(story, launched):
    story.show("Running", True, launched=launched)
    story.lose()
    story.start(story.fresh)
    assert story.history.lost_a_run == launched
    story.pause()
    assert not story.history.lost_a_run
