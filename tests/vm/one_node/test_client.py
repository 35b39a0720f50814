"""Files, jobs and variables, under a security module, in a worker that only the gateway may call."""

from tests.e2e.harness import templates
from tests.e2e.harness.resources import Actor
from unpin.client import Client


def test_files_jobs_and_variables_work_before_and_after_a_pause(tenant, node):
    pod = templates.restricted(templates.counter())
    tenant.pool(pod, workers=1, nodes=[node], actorsPerWorker=2, gateway={"exclusive": True})
    with Client(tenant.name) as client:
        alice = client.create("alice", pool="pool", env={"WHO": "me"})
        alice.files.write("/tmp/note", "before")
        job = alice.start("until test -e /tmp/go; do sleep 1; done; echo $WHO >>/tmp/note; exit 3")

        Actor(tenant, "alice").pause()
        Actor(tenant, "alice").resume()

        alice.files.write("/tmp/go", "")
        assert job.wait() == 3
        assert alice.files.read("/tmp/note") == b"beforeme\n"
