"""A real API server takes the guard's manifest, under the strictest Pod Security level."""

import pytest

from unpin.api import names
from unpin.core import manifests
from unpin.core.cluster.objects import Kind, parse


@pytest.mark.parametrize("secrets", [(), ("registry", "mirror")])
async def test_a_guard_is_admitted_as_restricted_and_keeps_its_pull_secrets(
    kube, kubectl, namespace, secrets
):
    kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    body = manifests.guard("node1", names.DEFAULT_IMAGE, "abcdef", secrets).body
    del body["spec"]["priorityClassName"], body["metadata"]["finalizers"]
    guard = parse(Kind.POD, await kube.create("Pod", namespace, body))
    assert (guard.pull_secrets, guard.running) == (secrets, False)
