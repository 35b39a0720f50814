"""The names that unpin uses in a cluster."""

GROUP = "unpin.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

SYSTEM_NAMESPACE = "unpin-system"
DEFAULT_IMAGE = "unpin.local/unpin:0.1.0"
LEASE = "unpin-operator"
GUARD_OWNER = "unpin-guards"  # a ConfigMap: drains want a pod's controller to be no DaemonSet
LEFTOVERS = "unpin-leftovers"  # a ConfigMap
GUARD_PRIORITY_CLASS = "unpin-guard"

AGENT_PORT = 7443
TRANSFER_PORT = 7444
GATEWAY_REPORT_PORT = 7445
HEALTH_PORT = 8080

# Every pod that the operator watches carries this label, so one watch serves them all.
ROLE_LABEL = f"{GROUP}/role"
POOL_LABEL = f"{GROUP}/pool"
ACTOR_LABEL = f"{GROUP}/actor"
REVISION_LABEL = f"{GROUP}/revision"
TEMPLATE_LABEL = f"{GROUP}/template"
SLOTS_LABEL = f"{GROUP}/slots"
MADE_FOR_LABEL = f"{GROUP}/made-for"  # on a worker started for snapshots that the template no longer fits
REPLACES_LABEL = f"{GROUP}/replaces"  # on the one replacement of a worker that never got ready
CHANGED_LABEL = f"{GROUP}/changed"  # on a worker that was found changed, so that undoing that is not enough
WORKER_LABELS = (
    *(ROLE_LABEL, POOL_LABEL, REVISION_LABEL, TEMPLATE_LABEL),
    *(SLOTS_LABEL, MADE_FOR_LABEL, REPLACES_LABEL),
)

SEAL_ANNOTATION = f"{GROUP}/seal"
MADE_AS_ANNOTATION = f"{GROUP}/made-as"  # a worker's own name, which marks it from before its seal
DRAIN_ANNOTATION = f"{GROUP}/drain"
RETIRING = "retiring"  # its value on a worker that the pool deletes once it is empty
ABANDON_ANNOTATION = f"{GROUP}/abandon"
CONTAINER_ANNOTATION = f"{GROUP}/container"  # a webhook may put a sidecar first
EXCLUSIVE_ANNOTATION = f"{GROUP}/exclusive"  # on a worker whose actors only the gateway may call
GUARD_ANNOTATION = f"{GROUP}/guard"
ATTEMPT_ANNOTATION = "unpin.dev/attempt"  # on a guard: one more than the number that failed just before it

FINALIZER = f"{GROUP}/protect"

# The static program that is PID 1 of workers and guards: its place in unpin's image, and in a worker.
IDLE_PROGRAM = "/usr/local/bin/unpin-idle"
WORKER_IDLE_DIR = "/.unpin"
# PID 1 of an actor. It is in the actor's layer, so that no upgrade of the agent changes it.
ACTOR_INIT = "/.unpin-init"
