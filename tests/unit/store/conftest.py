import pytest

from tests.unit.store.trees import KEY
from unpin.store import Store


@pytest.fixture
def reopen(tmp_path):
    return lambda keys=(KEY,), **options: Store(tmp_path / "node", keys, **options)


@pytest.fixture
def store(reopen):
    return reopen()
