"""The files of examples/, as they are. test_drain.py has the counter, and test_adoption.py the snapshot."""

import json

from tests.e2e.harness.caller import start_pod
from tests.e2e.harness.kube import ROOT
from tests.e2e.harness.resources import Actor, Pool

ASK_GATEWAY = """
import http.client, sys
gateway = http.client.HTTPConnection("unpin-gateway.unpin-system")
gateway.request("POST", "/", sys.argv[2], {"Host": sys.argv[1]})
answer = gateway.getresponse()
print(answer.status, answer.read().decode(), end="")
"""


def test_the_interpreter_wakes_with_its_variables_and_files(tenant, cluster):
    caller = start_pod(tenant, cluster.nodes[0])
    tenant.enforce_restricted()
    tenant.kubectl("apply", "-f", ROOT / "examples/python-interpreter.yaml")
    session = Actor(tenant, "session-1")

    def run(source):
        host = f"{session.name}.{tenant.name}"
        return tenant.kubectl("exec", caller, "--", "python", "-c", ASK_GATEWAY, host, source)

    assert run("squares = (n * n for n in range(1, 9)); next(squares), next(squares)") == "200 (1, 4)\n"
    assert run("log = open('log', 'w'); print('before', file=log, flush=True)") == "200 "
    failure = run("import sys; sys.exit(3)")
    assert failure.startswith("422 Traceback") and failure.endswith("SystemExit: 3\n")

    Pool(tenant, "interpreters").patch(idleTimeout="1s")
    assert session.wait_for("Paused").status["snapshot"]

    after = "print('after', file=log, flush=True); next(squares), open('/tmp/log').read().split()"
    assert run(after) == "200 (9, ['before', 'after'])\n"


def test_the_node_server_keeps_its_notes_on_another_worker(tenant):
    tenant.kubectl("apply", "-f", ROOT / "examples/node-server.yaml")
    notebook = Actor(tenant, "notebook")
    worker = notebook.wait_for("Ready").status["worker"]
    before = json.loads(notebook.request("POST", "/", "milk"))

    notebook.pause()
    tenant.kubectl("annotate", "pod", worker, "unpin.dev/drain=true")
    Pool(tenant, "notes").wait_until("the drain", lambda pool: pool.status.get("drains"))
    notebook.resume()

    assert notebook.worker != worker
    assert json.loads(notebook.request("POST", "/", "eggs")) == before | {"notes": ["milk", "eggs"]}
