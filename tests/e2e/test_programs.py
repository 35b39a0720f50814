"""Programs that are known to come back wrong from a plain checkpoint. Each checks itself when it is called."""

import pytest

from tests.e2e.harness.templates import PYTHON_IMAGE, pod, program, with_config_map


@pytest.mark.parametrize(
    "name",
    ["loopback_connection", "named_semaphores", "periodic_timerfd", "sqlite_locks", "thread_proc_file"],
)
def test_it_survives_two_moves(tenant, name):
    tenant.config_map("code", {file: program(file) for file in ("serve_check.py", f"{name}.py")})
    # Python would look for modules only in the kubelet's directory behind the link, which no other pod has.
    spec = pod(PYTHON_IMAGE, "python", "/code/serve_check.py", name, env={"PYTHONPATH": "/code"})
    alice = tenant.pool(with_config_map(spec, "code", "/code")).actor()
    assert alice.request("GET", "/")
    for _ in range(2):
        alice.move()
        assert alice.request("GET", "/")
