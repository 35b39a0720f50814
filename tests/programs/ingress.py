"""Traefik as the cluster's ingress controller, in the namespace `traefik`."""

import json

from tests.e2e.harness.kube import kubectl
from tests.e2e.harness.tenant import Tenant
from tests.e2e.harness.waiting import eventually

HTTPS_PORT = 8443
NAME = "traefik"
_RBAC = "rbac.authorization.k8s.io/v1"
_READS = {
    "": ["services", "secrets", "nodes"],
    "discovery.k8s.io": ["endpointslices"],
    "networking.k8s.io": ["ingresses", "ingressclasses"],
}
_COMMAND = [
    "traefik",
    "--providers.kubernetesingress",
    f"--entrypoints.websecure.address=:{HTTPS_PORT}",
    "--entrypoints.websecure.http.tls",
    "--global.checknewversion=false",
    "--accesslog",
]


def named_tenant(cluster, name):
    """A namespace with a fixed name, which an earlier run may still be removing."""
    eventually(f"the last namespace {name} to go", lambda: not cluster.api.get("namespaces", name))
    tenant = Tenant(cluster, name)
    cluster.undo.callback(tenant.remove)
    eventually("its service account", lambda: tenant.get("serviceaccounts", "default"))
    return tenant


def apply_for_now(cluster, *manifests):
    """Apply objects, and delete them when the test ends."""
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    cluster.undo.callback(kubectl, "delete", "--ignore-not-found", "--wait=false", "-f", "-", stdin=listed)
    kubectl("apply", "-f", "-", stdin=listed)


def serve(tenant, node, name, image, command, port):
    """Run a server in a pod, and return the pod once the server listens."""
    probe = {"tcpSocket": {"port": port}, "periodSeconds": 1}
    container = {"name": name, "image": image, "command": command, "readinessProbe": probe}
    spec = {"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [container]}
    tenant.apply("v1", "Pod", name, spec=spec)
    return eventually(f"{name} to listen", lambda: tenant.get("pods", name), lambda pod: pod.holds("Ready"))


def start(cluster, node):
    """Return the address at which it serves HTTPS."""
    tenant = named_tenant(cluster, NAME)
    rules = [
        {"apiGroups": [group], "resources": kinds, "verbs": ["get", "list", "watch"]}
        for group, kinds in _READS.items()
    ]
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": NAME},
        "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": NAME}],
    }
    named, controller = {"metadata": {"name": NAME}}, {"controller": "traefik.io/ingress-controller"}
    apply_for_now(
        cluster,
        {"apiVersion": _RBAC, "kind": "ClusterRole", **named, "rules": rules},
        {"apiVersion": _RBAC, "kind": "ClusterRoleBinding", **named, **binding},
        {"apiVersion": "networking.k8s.io/v1", "kind": "IngressClass", **named, "spec": controller},
    )
    ip = serve(tenant, node, NAME, "unpin.local/traefik:test", _COMMAND, HTTPS_PORT).status["podIP"]
    return f"[{ip}]:{HTTPS_PORT}" if ":" in ip else f"{ip}:{HTTPS_PORT}"
