"""A pod that calls actors through the gateway's Service."""

import json
import subprocess
import threading
from concurrent.futures import Future

from tests.e2e.harness.templates import program
from tests.e2e.harness.waiting import PATIENCE_SECONDS, eventually
from unpin.api.names import DEFAULT_IMAGE  # it has aiohttp


def start_pod(tenant, node, name="caller"):
    container = {"name": "caller", "image": DEFAULT_IMAGE, "imagePullPolicy": "IfNotPresent"}
    spec = {"nodeName": node, "terminationGracePeriodSeconds": 0}
    eventually("the namespace's service account", lambda: tenant.get("serviceaccounts", "default"))
    tenant.apply("v1", "Pod", name, spec=spec | {"containers": [container | {"command": ["sleep", "inf"]}]})
    eventually("the caller to run", lambda: tenant.get("pods", name), lambda pod: pod.holds("Ready"))
    return name


class Caller:
    """Runs the functions of programs/call_gateway.py."""

    def __init__(self, tenant, node=None):
        pod = start_pod(tenant, node or tenant.cluster.nodes[0])
        command = ["kubectl", "exec", "--stdin", "--namespace", tenant.name, pod, "--", "python", "-c"]
        self._process = subprocess.Popen(
            [*command, program("call_gateway.py")], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._calls = []
        threading.Thread(target=self._listen, daemon=True).start()
        tenant.cluster.undo.enter_context(self._process)
        tenant.cluster.undo.callback(self._process.kill)

    def _listen(self):
        for line in self._process.stdout:
            number, result = json.loads(line)
            self._calls[number].set_result(result)

    def start(self, *call):
        self._calls.append(future := Future())
        print(json.dumps([len(self._calls) - 1, *call]), file=self._process.stdin, flush=True)
        return future

    def __call__(self, *call):
        return self.start(*call).result(PATIENCE_SECONDS)

    def count(self, host, path="/"):
        answer = self("post", host, path)
        assert answer.get("status") == 200, answer
        return int(answer["text"])
