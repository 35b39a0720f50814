import pytest
from structlog.testing import capture_logs

from tests.unit.gateway.rig import Rig


@pytest.fixture
async def start():
    with capture_logs() as lines:
        async with Rig() as rig:
            yield rig.start
    assert not [line for line in lines if line["log_level"] == "error"]


@pytest.fixture
async def rig(start):
    return await start()
