"""Does the chores, which clean up the nodes' stores. `unpin.core.snapshot.retention` decides.

No object stands for a chore, so it has no Kopf handler, and only the queue starts it.
"""

from unpin.controller.context import Context, Reconciler
from unpin.controller.handlers.snapshots import read_store_secrets
from unpin.core.cluster.chores import Chore, ChoreKind
from unpin.core.cluster.view import View
from unpin.core.plan import NoteLeftover, NoteUnknown, Plan
from unpin.core.snapshot import retention


async def clean_up(context: Context, chore: Chore) -> None:
    """Delete the copies that a chore finds useless, and note those that no Snapshot stands for."""
    view, now = context.view, context.clock()
    plan = decide_for_chore(view, chore, now)
    context.schedule(chore, plan, now)
    for step in context.steps(plan):
        match step:
            case NoteUnknown(node, copies, sizes):
                view.unknown_copies[node] = copies
                view.unclaimed.replace(node, sizes)
            case NoteLeftover(address, None):
                view.leftovers.pop(address, None)
            case NoteLeftover(address, leftover) if leftover:
                view.leftovers[address] = leftover
            case _:
                await context.executor.carry_out(chore, step)
    await read_store_secrets(context, chore, plan)


def decide_for_chore(view: View, chore: Chore, now: float) -> Plan:
    match chore.kind:
        case ChoreKind.COLLECT_LEFTOVER:
            return retention.collect_leftover(view, (chore.namespace, chore.name), now)
        case ChoreKind.SCAN_STORE:
            return retention.scan_store(view, chore.name, now)
        case ChoreKind.CLEAR_CACHE:
            return retention.clear_cache(view, chore.name)


RECONCILER = Reconciler(clean_up, least_rest=0.02)
