"""Which faults there are, and how often."""

from tests.soak import faults, storage_faults, tenant_faults
from tests.soak.faults import ClusterFaults
from tests.soak.move_faults import MoveFaults
from tests.soak.saboteur import Lane
from tests.soak.storage_faults import StorageFaults
from tests.soak.tenant_faults import TenantFaults

# A stopped API server or a cut link would keep a Node missing for too long, so they share its lane.
_MACHINES = (
    *("reboot_node", "lose_node", "wipe_node", "remove_node", "unregister_node"),
    *("cut_link", "cut_link", "limit_link", "stop_api"),
)
_DRAINS = ("drain_node", "drain_node", "cancel_drain", "cordon", "spot_notice")
_SYSTEM = (*["kill_agent"] * 4, "restart_agent", "kill_leader", "stop_leader", "freeze_leader")
_WORKERS = ("force_delete_worker", "kill_worker", "kill_actor", "evict_worker", "drain_worker")
_TENANT = (
    *("relabel_worker", "annotate_worker", "decorate_worker", "disown_worker", "hold_worker", "change_image"),
    *("forge_worker", "replace_idle_program", "delete_worker", "delete_pool", "delete_namespace"),
    *("strip_snapshot", "disown_snapshot", "delete_snapshot", "strip_actor", "adopt_actor", "delete_actor"),
)

LANES = (
    Lane("machines", ClusterFaults, (8, 24), _MACHINES),
    Lane("drains", ClusterFaults, (8, 22), _DRAINS),
    Lane("system", ClusterFaults, (8, 24), _SYSTEM),
    Lane("workers", ClusterFaults, (4, 14), _WORKERS),
    Lane("moves", MoveFaults, (3, 8), ("strike_in_mid_round", "strike_in_mid_load")),
    Lane("disks", StorageFaults, (15, 35), ("fill_disk",)),
    Lane("store", StorageFaults, (15, 35), ("stop_store", "freeze_store", "refuse_keys")),
    Lane("tenant", TenantFaults, (3, 11), _TENANT),
    Lane("scaling", ClusterFaults, (10, 25), ("scale",)),  # load, which does not count
)


def heal(world):
    """Undo whatever a fault can have done, by the state of the cluster and not by a record."""
    for module in (faults, storage_faults, tenant_faults):
        module.heal(world)
