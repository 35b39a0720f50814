"""For each state of the resume machine: what is done in it, and which events end it.

`unpin.core.resume_machine` says which state each event leads to.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from unpin.core.actor import commands, endings, pausing, pre_copying, recovering, resuming, reverting, saving
from unpin.core.actor.facts import ActorFacts
from unpin.core.actor.step import Step
from unpin.core.resume_machine import State


class Rules(NamedTuple):
    """What is done in a state, and the events that end it. In both lists, the first entry that applies wins."""

    does: Sequence[Callable[[ActorFacts], bool]]
    until: Sequence[Callable[[ActorFacts], Step | None]]


_LOOK_AFTER_THE_RUN = (
    commands.stop_if_unreported,
    commands.record_pause,
    commands.stop_if_worker_is_lost,
    saving.save_files_of_an_ended_run,
)
_WHILE_IT_RUNS = (
    commands.stop_to_drop_the_memory,
    saving.save_files_while_the_node_lasts,
    saving.checkpoint_when_due,
)
_THE_RUN_ENDS = (endings.snapshot_recorded, endings.node_gone, endings.ended_without_a_snapshot)
_ITS_STATE_CHANGES = (
    recovering.earlier_state_found,
    reverting.reverted,
    recovering.snapshot_lost,
    recovering.restart_asked,
)


def rules_of(state: State) -> Rules:
    match state:
        case State.PAUSED:
            return Rules(does=[], until=[*_ITS_STATE_CHANGES, resuming.run_wanted])
        case State.WAITING:
            # The pool sees the actor in its queue, and starts a worker if it may.
            return Rules(
                does=[],
                until=[*_ITS_STATE_CHANGES, resuming.run_no_longer_wanted, resuming.slot_reserved],
            )
        case State.FETCHING:
            # The Snapshot sees the reserved slot, and has its node fetch a copy.
            return Rules(
                does=[], until=[resuming.placement_void, resuming.copy_arrived, resuming.copy_failed]
            )
        case State.LAUNCHING:
            return Rules(
                does=[commands.start, *_LOOK_AFTER_THE_RUN, commands.stop_to_drop_the_memory],
                until=[*_THE_RUN_ENDS, resuming.process_runs],
            )
        case State.RUNNING:
            return Rules(
                does=[*_LOOK_AFTER_THE_RUN, *_WHILE_IT_RUNS],
                until=[*_THE_RUN_ENDS, pre_copying.pre_copy_wanted, pausing.pause_wanted],
            )
        case State.PRE_COPYING:
            # A chore deletes the drafts of rounds that were given up, so that no other node can hold this up.
            return Rules(
                does=[*_LOOK_AFTER_THE_RUN, commands.stop_to_drop_the_memory, pre_copying.copy_draft],
                until=[
                    *_THE_RUN_ENDS,
                    pre_copying.drain_cancelled,
                    pre_copying.target_changed,
                    pre_copying.rounds_over,
                    pre_copying.round_ended,
                ],
            )
        case State.PAUSING:
            return Rules(
                does=[
                    *_LOOK_AFTER_THE_RUN,
                    commands.stop_for_a_revert,
                    commands.pause,
                    commands.hand_over,
                    saving.save_files_while_the_node_lasts,
                ],
                until=[
                    *_THE_RUN_ENDS,
                    pausing.handover_moved_on,
                    pausing.pause_failed,
                    pausing.pause_withdrawn,
                ],
            )
        case State.FAILED:
            return Rules(
                does=[],
                until=[
                    reverting.reverted,
                    recovering.restart_asked,
                    recovering.retry_allowed,
                    resuming.run_no_longer_wanted,
                ],
            )
        case State.HELD:
            return Rules(
                does=[*_LOOK_AFTER_THE_RUN, commands.hand_over, saving.drop_files],
                until=[
                    endings.snapshot_recorded,
                    recovering.process_found,
                    reverting.reverted,
                    recovering.restart_asked,
                    recovering.rollback_allowed,
                ],
            )
        case State.STRANDED:
            return Rules(
                does=[], until=[reverting.reverted, recovering.snapshot_found, recovering.fallback_allowed]
            )
        case State.ORPHANED:
            return Rules(
                does=[], until=[recovering.recovered, reverting.reverted, recovering.recovery_declined]
            )
