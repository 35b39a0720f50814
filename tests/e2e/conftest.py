import pytest

from tests.e2e.harness import evidence, kube
from tests.e2e.harness.cluster import Cluster, control
from tests.e2e.harness.tenant import Editor, Tenant


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    with kube.connect(tmp_path_factory.mktemp("kube")) as api:
        yield api


@pytest.fixture(scope="session")
def nodes(api):
    """The names of the nodes that run workers."""
    names = control("nodes").split()
    known = {node.name for node in api.list("nodes")}
    assert len(names) >= 3 and known >= set(names), "kubectl must point at the test cluster: use `make e2e`"
    Cluster(api, names).wait_until_whole()
    return names


@pytest.fixture
def cluster(api, nodes):
    cluster = Cluster(api, nodes)
    yield cluster
    cluster.restore()


@pytest.fixture
def tenant(cluster):
    tenant = Tenant(cluster)
    yield tenant
    tenant.remove()


@pytest.fixture
def editor(cluster):
    editor = Editor(cluster)
    yield editor
    editor.remove()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    tenant = item.funcargs.get("tenant") or item.funcargs.get("editor")
    if report.failed and call.when != "teardown" and tenant:
        report.sections.extend(evidence.gather(tenant.name))
    return report
