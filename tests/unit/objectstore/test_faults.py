"""A real S3 server, behind a proxy that fails."""

import asyncio
import socket
from dataclasses import replace

import pytest
from aiohttp import web

from tests.unit.store.trees import MIB, describe, noise, put
from unpin.api.agent import Holding
from unpin.objectstore import bucket
from unpin.objectstore.download import download
from unpin.objectstore.errors import NotStored, ObjectStoreError
from unpin.objectstore.purge import purge
from unpin.objectstore.upload import upload


@pytest.fixture
def copy(source):
    return put(source, {"pages.img": noise(20 * MIB)})


async def until_passed(proxy, method, count):
    async with asyncio.timeout(30):
        while len([name for name in proxy.names(method) if name.startswith("pack")]) < count:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_passing_503_is_ridden_out(s3, prefix, proxy, source, copy):
    answers = [web.Response(status=503), web.Response(status=503)]

    async def fault(request):
        return answers.pop() if answers and request.method == "PUT" else None

    proxy.fault = fault
    await upload(source, proxy.access, "team", "s1")
    assert not answers and len(s3.objects(prefix)) == 4


async def test_after_a_lasting_503_the_copy_stays_and_the_next_try_continues(proxy, source, target, copy):
    proxy.refuse("PUT", 503, "manifest")
    with pytest.raises(ObjectStoreError, match="answers 503"):
        await upload(source, proxy.access, "team", "s1")
    assert source.get("team", "s1").state is Holding.VERIFIED
    proxy.fault, proxy.passed = None, []
    await upload(source, proxy.access, "team", "s1")
    assert proxy.names("PUT") == ["manifest"]
    await download(target, proxy.access, "team", "s1", copy.digest)


async def test_a_refused_delete_is_an_error_and_the_next_try_finishes(s3, prefix, proxy, source, copy):
    await upload(source, proxy.access, "team", "s1")
    proxy.refuse("DELETE", 403, "pack-000001")
    with pytest.raises(ObjectStoreError, match=r"cannot delete .* 403"):
        await purge(proxy.access, "team", "s1")
    proxy.fault = None
    await purge(proxy.access, "team", "s1")
    assert s3.objects(prefix) == {}


@pytest.mark.parametrize("status", [204, 404])
async def test_a_delete_that_does_nothing_is_not_believed(proxy, source, copy, status):
    await upload(source, proxy.access, "team", "s1")
    proxy.refuse("DELETE", status)
    with pytest.raises(ObjectStoreError, match="cannot delete"):
        await purge(proxy.access, "team", "s1")


async def test_a_stalled_upload_serves_no_download(proxy, source, target, copy):
    proxy.hold("PUT", "pack-000002")
    uploading = asyncio.create_task(upload(source, proxy.access, "team", "s1"))
    await until_passed(proxy, "PUT", 2)
    with pytest.raises(NotStored):
        await download(target, proxy.access, "team", "s1", copy.digest)
    proxy.released.set()
    await uploading


async def test_a_write_in_flight_lands_before_a_cancelled_upload_ends(s3, prefix, proxy, source, copy):
    proxy.hold("PUT", "manifest")
    uploading = asyncio.create_task(upload(source, proxy.access, "team", "s1"))
    await proxy.held.wait()
    asyncio.get_running_loop().call_later(0.2, proxy.released.set)
    await cancel(uploading)
    assert "manifest" in proxy.names("PUT")
    await purge(proxy.access, "team", "s1")
    assert s3.objects(prefix) == {}


async def test_a_stalled_upload_can_be_cancelled(proxy, source, copy, monkeypatch):
    monkeypatch.setattr(bucket, "LANDING_SECONDS", 0.05)
    proxy.hold("PUT", "pack-000001")
    uploading = asyncio.create_task(upload(source, proxy.access, "team", "s1"))
    await proxy.held.wait()
    async with asyncio.timeout(10):
        await cancel(uploading)
    assert "manifest" not in proxy.names("PUT")


async def test_a_cancelled_download_continues(proxy, source, target, copy, monkeypatch):
    monkeypatch.setattr("unpin.objectstore.download.PROGRESS_SECONDS", 0)
    await upload(source, proxy.access, "team", "s1")
    proxy.hold("GET", "pack-000001")
    done = asyncio.Queue()
    task = asyncio.create_task(
        download(target, proxy.access, "team", "s1", copy.digest, progress=done.put_nowait)
    )
    assert [await done.get(), await done.get()][1] == 12 * MIB
    await cancel(task)
    proxy.fault, proxy.passed = None, []
    fetched = await download(target, proxy.access, "team", "s1", copy.digest)
    assert proxy.names("GET") == ["manifest", "pack-000001"]
    assert describe(fetched.path) == describe(copy.path)


@pytest.mark.parametrize("fault", ["503", "403", "404", "silence"])
async def test_a_store_in_trouble_is_not_said_to_lack_the_copy(
    proxy, source, target, copy, monkeypatch, fault
):
    await upload(source, proxy.access, "team", "s1")
    if fault == "silence":
        monkeypatch.setattr(bucket, "STALL_SECONDS", 0.3)
        proxy.hold("GET", "manifest")
    else:
        proxy.refuse("GET", int(fault), "pack-000001")
    with pytest.raises(ObjectStoreError, match="in time" if fault == "silence" else fault) as caught:
        await download(target, proxy.access, "team", "s1", copy.digest)
    assert not isinstance(caught.value, NotStored)


async def test_a_missing_bucket_is_not_said_to_lack_the_copy(s3, target, copy):
    with pytest.raises(ObjectStoreError, match="NoSuchBucket") as caught:
        await download(target, replace(s3, bucket="mistyped").access(), "team", "s1", copy.digest)
    assert not isinstance(caught.value, NotStored)


async def test_an_upload_with_keys_that_cannot_read_does_not_count(proxy, source, copy):
    proxy.refuse("GET", 403, "manifest")
    with pytest.raises(ObjectStoreError, match=r"cannot read .* 403"):
        await upload(source, proxy.access, "team", "s1")


async def test_a_write_that_does_nothing_is_not_believed(proxy, source, copy):
    async def fault(request):
        return web.Response(headers={"ETag": '"0"'}) if request.method == "PUT" else None

    proxy.fault = fault
    with pytest.raises(ObjectStoreError, match="does not give it back"):
        await upload(source, proxy.access, "team", "s1")


async def test_a_closed_port_is_named(s3, source, copy):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        access = s3.access("", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(ObjectStoreError, match="refuses connections"):
            await upload(source, access, "team", "s1")


async def test_a_wrong_key_is_named_and_not_quoted(s3, source, copy):
    with pytest.raises(ObjectStoreError) as caught:
        await upload(source, replace(s3, key="wrong").access(), "team", "s1")
    assert str(caught.value) == "cannot list s3://snapshots/: it answers 403 SignatureDoesNotMatch"


async def test_a_missing_bucket_takes_no_upload_and_holds_up_no_purge(s3, source, copy):
    access = replace(s3, bucket="mistyped").access()
    with pytest.raises(ObjectStoreError, match="NoSuchBucket"):
        await upload(source, access, "team", "s1")
    await purge(access, "team", "s1")
