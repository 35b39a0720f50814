"""Downloads that link the files which the node has already, against a real S3 server."""

import pytest

from tests.support.incremental_engine import MEMORY_FILES
from tests.unit.store.trees import MIB, flip, noise, put
from unpin.objectstore.download import download
from unpin.objectstore.upload import upload
from unpin.store.arrival import Arrival
from unpin.store.deferring import Deferring

SHARED = "data/pages-1.img"


@pytest.mark.parametrize("lazily", [False, True])
@pytest.mark.parametrize(
    ("is_rotten", "packs"), [(False, ["pack-000002"]), (True, ["pack-000002", "pack-000001"])]
)
async def test_only_the_packs_that_no_link_supplies_are_fetched(
    source, target, proxy, lazily, is_rotten, packs
):
    files = {SHARED: noise(16 * MIB)}
    lender, wanted = put(target, files), put(source, files | {"new": b"new"}, "two")
    await upload(source, proxy.access, "team", "two")
    if is_rotten:
        flip(lender.path / SHARED, 9 * MIB)
    proxy.passed.clear()
    arrival = Arrival(Deferring(MEMORY_FILES, MIB), lambda: None) if lazily else None
    copy = await download(target, proxy.access, "team", "two", wanted.digest, arrival=arrival)
    assert [name for name in proxy.names("GET") if name.startswith("pack")] == packs
    assert (copy.path / SHARED).samefile(lender.path / SHARED) != is_rotten
    assert target.get("team", "s1").is_sound != is_rotten
    target.verify("team", "two", wanted.digest)
