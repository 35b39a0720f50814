"""Clears away the runs that agents report under an actor's name, and that are not its current run."""

from unpin.api.actor import PausedActor
from unpin.api.agent import (
    ForgetRun,
    PauseRun,
    RunReport,
    RunState,
    StopRun,
)
from unpin.core.actor import restored
from unpin.core.cluster.ids import number_of, run_id
from unpin.core.cluster.objects import Key
from unpin.core.cluster.view import View
from unpin.core.plan import (
    Confirm,
    Plan,
    SendCommand,
)


def clear(view: View, key: Key, actor: PausedActor | None, plan: Plan, save: bool) -> None:
    """Forget runs that are over, and stop any that a node brought back after it was given up.

    With `save`, a run's record may only have been lost, so it is paused instead.
    """
    for node, report in view.runs_of(key):
        number = number_of(report.id)
        if actor and report.id == run_id(actor.metadata.uid, number):
            current = actor.status.run is not None and actor.status.run.number == number
            if current or number > actor.status.runs:
                continue
        elif not report.is_over:
            plan.actions.insert(0, Confirm(key, actor))
        if report.is_over:
            plan.add(SendCommand(node, ForgetRun(namespace=key.namespace, id=report.id)))
        elif save and _is_worth_keeping(report, actor):
            if report.pause_attempt < restored.SAVING_ATTEMPT:
                pause = PauseRun(
                    namespace=key.namespace, id=report.id, attempt=restored.SAVING_ATTEMPT, orphaned=True
                )
                plan.add(SendCommand(node, pause))
        else:
            # Before anything else, such as the start of its successor.
            stop = SendCommand(node, StopRun(namespace=key.namespace, id=report.id, actor=key.name))
            plan.actions.insert(sum(isinstance(action, Confirm) for action in plan.actions[:1]), stop)


def _is_worth_keeping(report: RunReport, actor: PausedActor | None) -> bool:
    """Whether to save the run. One that cannot be saved runs on only while an actor's status can say so."""
    return report.state is not RunState.STARTING and bool(actor or not restored.could_not_be_saved(report))
