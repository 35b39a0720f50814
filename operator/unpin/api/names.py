"""The names that unpin uses in a cluster."""

GROUP = "unpin.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

SYSTEM_NAMESPACE = "unpin-system"
DEFAULT_IMAGE = "unpin.local/unpin:0.1.0"
LEASE = "unpin-operator"
GUARD_OWNER = "unpin-guards"  # a ConfigMap: drains want a pod's controller to be no DaemonSet
GUARD_PRIORITY_CLASS = "unpin-guard"

AGENT_PORT = 7443
HEALTH_PORT = 8080

# Every pod that the operator watches carries this label, so one watch serves them all.
ROLE_LABEL = f"{GROUP}/role"
POOL_LABEL = f"{GROUP}/pool"
ACTOR_LABEL = f"{GROUP}/actor"
REVISION_LABEL = f"{GROUP}/revision"
TEMPLATE_LABEL = f"{GROUP}/template"

DRAIN_ANNOTATION = f"{GROUP}/drain"
ABANDON_ANNOTATION = f"{GROUP}/abandon"

FINALIZER = f"{GROUP}/protect"

# The static program that is PID 1 of workers and guards: its place in unpin's image, and in a worker.
IDLE_PROGRAM = "/usr/local/bin/unpin-idle"
WORKER_IDLE_DIR = "/.unpin"
