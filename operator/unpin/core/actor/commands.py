"""What is done for an actor in the states that have a run. All of it can be repeated.

Each function adds to the plan and returns True if it applies, and then no later one is tried.
"""

from unpin.api.agent import (
    CancelRun,
    FinishHandover,
    Origin,
    PauseRun,
    RunState,
    StartRun,
    StopRun,
)
from unpin.core import manifests
from unpin.core.actor import handover
from unpin.core.actor.facts import ActorFacts
from unpin.core.cluster.gates import gateway_addresses
from unpin.core.cluster.ids import snapshot_name
from unpin.core.cluster.objects import Key, Kind
from unpin.core.cluster.revisions import find_revision, pod_spec
from unpin.core.plan import (
    Confirm,
    SendCommand,
)
from unpin.core.snapshot import retention

_LOOK_AT_A_TAKEN_NAME_EVERY = 2.0


def stop_command(facts: ActorFacts) -> SendCommand:
    stop = StopRun(namespace=facts.namespace, id=facts.run_id, actor=facts.actor.metadata.name)
    return SendCommand(facts.run.node, stop)


def start(facts: ActorFacts) -> bool:
    """Have the agent start the run or, if the placement no longer stands, promise never to start it."""
    run = facts.run
    if facts.report or facts.node.disk != run.disk:
        return False
    if (command := _start_command(facts)) is None:
        cancel = CancelRun(namespace=facts.namespace, id=facts.run_id, actor=facts.actor.metadata.name)
        facts.plan.add(SendCommand(run.node, cancel))
    elif facts.takes_env and not (facts.env_reading and facts.env_reading.run == run.number):
        facts.plan.reads_env = True  # anew, as the actor may have waited long for its slot
    elif facts.has_passed(facts.view.requests.slot_is_clear_at(run.worker_uid, run.slot, facts.actor)):
        facts.plan.add(SendCommand(run.node, command))
    return True


def _start_command(facts: ActorFacts) -> StartRun | None:
    revision = find_revision(facts.pool, facts.run.revision) if facts.pool else None
    if not (facts.placement_stands() and facts.pool and revision and facts.worker and facts.node.machine):
        return None
    metadata, restore = facts.actor.metadata, facts.snapshot.status if facts.snapshot else None
    origin = Origin(
        actor=metadata.name,
        actor_uid=metadata.uid,
        pool=facts.actor.spec.pool,
        revision=revision.name,
        image=facts.worker.image_id,
        machine=facts.node.machine,
        env=facts.run.env,
    )
    return StartRun(
        namespace=facts.namespace,
        id=facts.run_id,
        origin=origin,
        worker_uid=facts.run.worker_uid,
        container_id=facts.worker.container_id,
        slot=facts.run.slot,
        slots=facts.worker.slots,
        container=pod_spec(facts.pool, revision)["containers"][0],
        snapshot=restore.id if restore else None,
        digest=(restore.digest or "") if restore else "",
        files_only=facts.starts_afresh,
        idle_digest=facts.worker.idle_digest,
        env=facts.env_reading.values if facts.env_reading else {},
        gateways=None if facts.worker.open_ports is None else gateway_addresses(facts.view),
        open_ports=facts.worker.open_ports or (),
    )


def stop_if_unreported(facts: ActorFacts) -> bool:
    """Stop a run that the agent has no record of. Only its answer proves that nothing runs."""
    if facts.report:
        return False
    facts.plan.add(stop_command(facts))
    return True


def record_pause(facts: ActorFacts) -> bool:
    """Make the Snapshot of a run that has ended in one."""
    if not facts.left_a_snapshot():
        return False
    _make_snapshot(facts, facts.pause_number)
    return True


def stop_if_worker_is_lost(facts: ActorFacts) -> bool:
    runs = facts.report and facts.report.state in (RunState.STARTING, RunState.RUNNING)
    if not (runs and facts.worker_is_lost):
        return False
    worker = Key(Kind.POD, facts.namespace, facts.run.worker)
    facts.plan.add(Confirm(worker, facts.view.get(worker)), stop_command(facts))
    return True


def stop_to_drop_the_memory(facts: ActorFacts) -> bool:
    """End the process for a revert or a restart. A pause that is under way is left to finish.

    A restart needs the files, so it waits until an old agent is upgraded.
    """
    runs = facts.report and facts.report.state in (RunState.STARTING, RunState.RUNNING)
    if not (runs and (facts.is_reverting or (facts.restart_changed and facts.node.keeps_files))):
        return False
    facts.plan.add(stop_command(facts))
    return True


def stop_for_a_revert(facts: ActorFacts) -> bool:
    return facts.is_reverting and stop_to_drop_the_memory(facts)


def pause(facts: ActorFacts) -> bool:
    """Have the agent pause the run, once no request through a gateway would be cut off."""
    report, attempt = facts.report, facts.run.pause_attempt
    unasked = report and report.state is RunState.RUNNING and report.pause_attempt < attempt
    if not (unasked and facts.requests_have_ended()):
        return False
    command = PauseRun(
        namespace=facts.namespace, id=facts.run_id, attempt=attempt, hand_over=handover.id_of(facts)
    )
    facts.plan.add(SendCommand(facts.run.node, command))
    return True


def hand_over(facts: ActorFacts) -> bool:
    """Make a Snapshot for the copy in the node's memory, and end the run once another node has it on disk."""
    current = facts.run.handover
    if not (current and (copy := handover.copy_in_memory(facts))):
        return False
    _make_snapshot(facts, current.number)
    if current.finishing and handover.is_on_disk(facts):
        finish = FinishHandover(namespace=facts.namespace, id=facts.run_id, snapshot=copy.id)
        facts.plan.add(SendCommand(facts.run.node, finish))
    return True


def _make_snapshot(facts: ActorFacts, number: int) -> None:
    name = snapshot_name(facts.actor, number)
    if (named := facts.view.snapshot(facts.namespace, name)) is None:
        facts.plan.add(manifests.snapshot(facts.actor, name))
    elif facts.snapshot_numbered(number) is None:
        retention.make_way(facts.view, facts.actor, named, facts.now, facts.plan)
        facts.plan.look_again(facts.now + _LOOK_AT_A_TAKEN_NAME_EVERY)
