import pytest

from tests.sandbox.lazy.snapshots import Held


@pytest.fixture
async def held():
    """Pause an actor, and return a copy of its snapshot whose pages are held back."""
    made = []

    async def pause(actor, snapshot=None):
        made.append(Held(actor, snapshot or await actor.pause()))
        return made[-1]

    yield pause
    for each in made:
        each.stop_feeding()
