"""What a failed test shows of the cluster."""

import subprocess

from tests.e2e.harness.kube import SYSTEM


def _output(*arguments):
    # It never raises: a stopped node has no logs to give, and the test's own failure matters more.
    done = subprocess.run(["kubectl", "--request-timeout=5s", *arguments], capture_output=True, text=True)
    return done.stdout + done.stderr


def gather(namespace):
    """Yield titles and texts."""
    kinds = "pausedactors,snapshots.unpin.dev,workerpools"
    status = r'jsonpath={range .items[*]}{.kind}/{.metadata.name}: {.status}{"\n\n"}{end}'
    yield "statuses", _output("get", kinds, "-n", namespace, "-o", status)
    yield "nodes and pods", _output("get", "nodes,pods", "--all-namespaces", "-o", "wide")
    yield "events", _output("events", "-n", namespace)
    pods = _output("get", "pods", "-n", SYSTEM, "-l", "unpin.dev/role!=guard", "-o", "name").split()
    for pod in (pod for pod in pods if pod.startswith("pod/")):
        yield f"log of {pod}", _output("logs", "-n", SYSTEM, pod, "--tail=60")
