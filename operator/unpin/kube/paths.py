"""Builds the URL path of each kind and object in the API."""

from typing import NamedTuple
from urllib.parse import quote

from unpin.api import console
from unpin.api.names import API_VERSION
from unpin.kube.errors import Rejected


class Resource(NamedTuple):
    api_version: str
    plural: str
    namespaced: bool = True


_ADMISSION = "admissionregistration.k8s.io/v1"
_RBAC = "rbac.authorization.k8s.io/v1"

RESOURCES = {
    "Node": Resource("v1", "nodes", namespaced=False),
    "Namespace": Resource("v1", "namespaces", namespaced=False),
    "Pod": Resource("v1", "pods"),
    "Secret": Resource("v1", "secrets"),
    "ConfigMap": Resource("v1", "configmaps"),
    "ResourceQuota": Resource("v1", "resourcequotas"),
    "Event": Resource("v1", "events"),
    "Lease": Resource("coordination.k8s.io/v1", "leases"),
    "Deployment": Resource("apps/v1", "deployments"),
    "DaemonSet": Resource("apps/v1", "daemonsets"),
    "Service": Resource("v1", "services"),
    "ServiceAccount": Resource("v1", "serviceaccounts"),
    "Role": Resource(_RBAC, "roles"),
    "RoleBinding": Resource(_RBAC, "rolebindings"),
    "ClusterRole": Resource(_RBAC, "clusterroles", namespaced=False),
    "ClusterRoleBinding": Resource(_RBAC, "clusterrolebindings", namespaced=False),
    "NetworkPolicy": Resource("networking.k8s.io/v1", "networkpolicies"),
    "PodDisruptionBudget": Resource("policy/v1", "poddisruptionbudgets"),
    "PriorityClass": Resource("scheduling.k8s.io/v1", "priorityclasses", namespaced=False),
    "APIService": Resource("apiregistration.k8s.io/v1", "apiservices", namespaced=False),
    "CustomResourceDefinition": Resource(
        "apiextensions.k8s.io/v1", "customresourcedefinitions", namespaced=False
    ),
    "ValidatingAdmissionPolicy": Resource(_ADMISSION, "validatingadmissionpolicies", namespaced=False),
    "ValidatingAdmissionPolicyBinding": Resource(
        _ADMISSION, "validatingadmissionpolicybindings", namespaced=False
    ),
    "WorkerPool": Resource(API_VERSION, "workerpools"),
    "PausedActor": Resource(API_VERSION, "pausedactors"),
    "Snapshot": Resource(API_VERSION, "snapshots"),
    "ConsoleTicket": Resource(console.API_VERSION, "consoletickets"),
}


def collection_path(kind: str, namespace: str) -> str:
    resource = RESOURCES[kind]
    root = "apis" if "/" in resource.api_version else "api"
    scope = f"/namespaces/{_segment(namespace)}" if namespace and resource.namespaced else ""
    return f"/{root}/{resource.api_version}{scope}/{resource.plural}"


def object_path(kind: str, namespace: str, name: str) -> str:
    if RESOURCES[kind].namespaced and not namespace:
        raise Rejected(f"the {kind} {name!r} needs a namespace")
    return f"{collection_path(kind, namespace)}/{_segment(name)}"


def _segment(name: str) -> str:
    """Escape a name for a path, and refuse one that would lead to something else."""
    # The server unescapes a path before it routes, so these would reach a collection or a subresource.
    if name in ("", ".", "..") or "/" in name:
        raise Rejected(f"{name!r} is not a valid name")
    return quote(name, safe="")
