"""What the benchmarks of resumes and wakes share: programs in pods, and the operator's own times."""

import json
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median

from prometheus_client.parser import text_string_to_metric_families

from benchmarks import report
from tests.e2e.harness import kube
from tests.e2e.harness.caller import start_pod
from tests.e2e.harness.cluster import Cluster, control
from tests.e2e.harness.tenant import Tenant
from tests.e2e.harness.waiting import eventually

SETTLE_SECONDS = 0.2  # for the pool's status, the Events and the kernel's clearing up

_SERVE = """
import asyncio, json, sys

async def serve():
    async with service() as served:
        print("null", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            method, *arguments = json.loads(line)
            async with asyncio.timeout(120):
                print(json.dumps(await getattr(served, method)(*arguments)), flush=True)

asyncio.run(serve())
"""


class Remote:
    """Runs a program in a pod, and calls the methods of what its `service()` yields."""

    def __init__(self, stack, namespace, pod, program):
        source = Path(__file__).with_name(program).read_text() + _SERVE
        command = ["kubectl", "exec", "--stdin", "--namespace", namespace, pod, "--", "python", "-c", source]
        self._process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        stack.callback(self._end)
        self._answer()

    def _end(self):
        self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._process.kill()  # kubectl can outlive a long session by minutes

    def __getattr__(self, method):
        return partial(self._call, method)

    def _call(self, *call):
        print(json.dumps(call), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self):
        line = self._process.stdout.readline()
        assert line, "the program in the pod has ended"
        return json.loads(line)


class Rig:
    def __init__(self, tenant, stack):
        self.tenant, self.cluster, self._stack = tenant, tenant.cluster, stack
        resources = "--resource=pods,pausedactors.unpin.dev"
        tenant.kubectl("create", "role", "caller", "--verb=watch,patch,create", resources)
        account = f"--serviceaccount={tenant.name}:default"
        tenant.kubectl("create", "rolebinding", "caller", "--role=caller", account)
        self.caller = Remote(
            stack, tenant.name, start_pod(tenant, self.cluster.nodes[-1]), "resume_caller.py"
        )
        self._leader = self.cluster.leader()
        self._counts = Counter()

    def floor_on(self, node):
        return Remote(self._stack, kube.SYSTEM, self.cluster.agents(node)[0].name, "floor.py")

    def settle(self, actor):
        """Wait until a paused actor has one snapshot, with all of its copies, and return that."""
        [snapshot] = eventually(
            f"one protected snapshot of {actor}",
            lambda: [each for each in self.tenant.list("snapshots") if each["spec"]["actor"] == actor],
            lambda found: len(found) == 1 and found[0].holds("Protected"),
        )
        time.sleep(SETTLE_SECONDS)
        return snapshot

    def counted(self, work, actor, *arguments):
        """Resume or wake an actor, and check that it has kept its count."""
        result = work(actor, *arguments)
        self._counts[actor] += 1
        assert result["count"] == self._counts[actor], f"{actor} has lost state: {result}"
        return result

    def timed(self, work, actor, *arguments):
        """The same, with the seconds of each stage as the operator exports them."""
        before = self._stage_sums()
        result = self.counted(work, actor, *arguments)
        time.sleep(SETTLE_SECONDS / 2)
        stages = {stage: seconds - before[stage] for stage, seconds in self._stage_sums().items()}
        return result | {
            "stages": stages | {"outside the operator": result["seconds"] - sum(stages.values())}
        }

    def _stage_sums(self):
        ports = self._leader["spec"]["containers"][0]["ports"]
        port = next(each["containerPort"] for each in ports if each["name"] == "metrics")
        path = f"/api/v1/namespaces/{kube.SYSTEM}/pods/{self._leader.name}:{port}/proxy/metrics"
        return {
            labels["stage"]: value for labels, value in self.samples(path, "unpin_resume_stage_seconds_sum")
        }

    def samples(self, path, name):
        status, text = self.cluster.api.request("GET", path)
        assert status == 200, text
        lines = "\n".join(line for line in text.splitlines() if line.startswith(name + "{"))
        families = text_string_to_metric_families(lines)
        return [(sample.labels, sample.value) for family in families for sample in family.samples]


def note_medians(title, rounds):
    """Each round has seconds by name."""
    medians = {name: median(each[name] for each in rounds) * 1000 for name in rounds[0]}
    report.note(f"{title}, ms: " + ", ".join(f"{name} {ms:.1f}" for name, ms in medians.items() if ms))


@contextmanager
def open_rig():
    with ExitStack() as stack:
        api = stack.enter_context(kube.connect(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        cluster = Cluster(api, control("nodes").split())
        cluster.wait_until_whole()
        stack.callback(cluster.restore)
        tenant = Tenant(cluster)
        stack.callback(tenant.remove)
        yield Rig(tenant, stack)
