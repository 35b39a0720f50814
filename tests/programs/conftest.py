"""The fixtures are those of the cluster suite."""

from tests.e2e.conftest import api, cluster, nodes, pytest_runtest_makereport, tenant  # noqa: F401
