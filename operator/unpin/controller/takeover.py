"""What a new leader does with its view before the first reconcile."""

from unpin.controller.context import Context
from unpin.core.cluster.objects import Kind, Pod, node_key
from unpin.core.cluster.view import StoreSecret


def take_over(context: Context) -> None:
    """Mark the view as synced, drop what an earlier term left in it, and queue everything.

    Call it once every kind has been listed.
    """
    view, updater = context.view, context.updater
    now = view.synced_at = context.clock()
    context.resume_timer.forget()
    updater.recall_drains()
    # A Secret that was refused in an earlier term may have been mended since.
    view.store_secrets = {place: StoreSecret(keys.access) for place, keys in view.store_secrets.items()}
    for node, inventory in list(view.inventories.items()):
        if inventory.lost_at is not None:
            inventory.lost_at = now  # each agent gets the full time to answer
        updater.refresh_node(node, now)
    updater.wake(map(node_key, view.nodes))
    for kind in (Kind.POOL, Kind.SNAPSHOT, Kind.ACTOR):
        updater.wake(view.objects[kind])
    updater.wake(key for key, pod in view.objects[Kind.POD].items() if isinstance(pod, Pod) and pod.change)
