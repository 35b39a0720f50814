"""An actor with a token is reached only with it, and never sees it."""

import asyncio
from collections import Counter

import aiohttp
import pytest
from aiohttp import web

from tests.unit.gateway.rig import STRANGER, echo_socket, reason_of, until

TOKEN = "s3cret+/="
HEADER = {"Unpin-Token": TOKEN}
COOKIE = "unpin-token=s3cret%2B%2F%3D"


@pytest.fixture
async def rig(start):
    rig = await start()
    await rig.seen("Running", token=TOKEN)
    return rig


def guess(rig, token="wrong", client=None, **options):
    headers = {"Unpin-Token": token} | ({"X-Forwarded-For": f"192.0.2.99, {client}"} if client else {})
    return rig.call(headers=headers, **options)


@pytest.mark.parametrize(
    "headers, path, reason",
    [
        ({}, "", "NoToken"),
        ({"Unpin-Token": ""}, "", "NoToken"),
        ({"Unpin-Token": TOKEN[:-1]}, "", "WrongToken"),
        ({"Cookie": "unpin-token=wrong"}, "", "WrongToken"),
        ({"Cookie": COOKIE}, "/?unpin-token=wrong", "WrongToken"),
        ({"Upgrade": "websocket", "Connection": "upgrade"}, "", "NoToken"),
    ],
)
async def test_without_the_token_nothing_is_woken_or_told(rig, headers, path, reason):
    for state in ("Auto", "Paused"):
        await rig.seen("Paused", state=state, token=TOKEN)
        response = await rig.call("GET", headers=headers, path=path)
        assert reason_of(response) == (401, reason)
    assert rig.gateway.tracker.sequence == 0


@pytest.mark.parametrize(
    "headers, path, cookies",
    [
        ({"uNPIN-tOKEN": TOKEN}, "/a?x=1&y", None),
        ({"Cookie": COOKIE}, "/a?x=1&y", None),
        ({"Cookie": f"a=1; unpin-token=tossed; __Host-{COOKIE}; b=2"}, "/a?x=1&y", "a=1; b=2"),
        ({}, f"/a?x=1&{COOKIE}&y", None),
        ({}, f"/a?unpin-token={TOKEN}&x=1&y", None),
    ],
)
async def test_the_token_admits_a_request_and_is_nowhere_in_it(rig, headers, path, cookies):
    urls = {"Referer": f"http://alice.home/?{COOKIE}", "X-Forwarded-Uri": f"/b?{COOKIE}&z=1"}
    assert (await rig.call(headers=headers | urls, path=path)).status == 200
    [seen] = rig.backend.requests
    assert (seen.raw_path, seen.headers.get("Cookie")) == ("/a?x=1&y", cookies)
    assert (seen.headers["Referer"], seen.headers["X-Forwarded-Uri"]) == ("http://alice.home/", "/b?z=1")
    assert "s3cret" not in repr(seen.raw_headers)


async def test_an_actor_with_no_token_does_not_get_anothers(rig):
    await rig.seen("Running", name="bob")
    response = await rig.call("GET", host="bob.home", headers=HEADER, path=f"/?{COOKIE}")
    [seen] = rig.backend.requests
    assert not response.history and "s3cret" not in repr((seen.raw_path, seen.raw_headers))


async def test_neither_a_trailer_nor_a_switch_to_http2_carries_the_token_past(rig):
    seen = []

    async def actor(reader, writer):
        seen.append(await reader.readuntil(b"X-Sum: 1\r\n\r\n"))
        writer.close()

    await rig.raw_backend(actor, token=TOKEN)
    token = b"Unpin-Token: %s\r\n" % TOKEN.encode()
    head = b"POST / HTTP/1.1\r\nHost: alice.home\r\nUpgrade: h2c\r\nTransfer-Encoding: chunked\r\n"
    await rig.connect(head + token + b"\r\n0\r\n" + token + b"X-Sum: 1\r\n\r\n")
    await until(lambda: seen)
    assert b"s3cret" not in seen[0] and b"h2c" not in seen[0]


@pytest.mark.parametrize(
    "path, scheme, location, cookie",
    [
        (f"/lab?{COOKIE}", "http", "/lab", f"{COOKIE}; Path=/; HttpOnly; SameSite=Lax"),
        (f"/?a=1&{COOKIE}", "https", "/?a=1", f"__Host-{COOKIE}; Path=/; HttpOnly; SameSite=Lax; Secure"),
        (f"//other.test/?{COOKIE}", "http", "/.//other.test/", f"{COOKIE}; Path=/; HttpOnly; SameSite=Lax"),
    ],
)
async def test_a_link_is_swapped_for_a_cookie_of_that_host_before_any_wake(
    rig, path, scheme, location, cookie
):
    await rig.seen("Paused", token=TOKEN)
    response = await rig.call("GET", path=path, headers={"X-Forwarded-Proto": scheme}, allow_redirects=False)
    assert (response.status, response.headers["Location"]) == (303, location)
    assert response.headers.getall("Set-Cookie") == [cookie]
    assert rig.gateway.tracker.sequence == 0


@pytest.mark.parametrize(
    "headers, status",
    [
        ({"Origin": "https://alice.home:8443"}, 200),
        ({"Origin": "https://alice.example.com", "X-Forwarded-Host": "alice.example.com"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 200),
        ({"Origin": "null", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "https://bob.home"}, 401),
        ({"Origin": "null"}, 401),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "no-cors"}, 401),
    ],
)
async def test_the_page_of_another_actor_cannot_use_the_cookie(rig, headers, status):
    response = await rig.call(headers={"Cookie": COOKIE} | headers)
    assert response.status == status and "Set-Cookie" not in response.headers


async def test_an_actor_cannot_set_the_cookie(rig):
    ours = ["unpin-token=x; Domain=home", "__Host-unpin-token =x", "=unpin-token=x"]
    others = ["unpin-tokens=1", "a=unpin-token"]

    async def handler(_):
        return web.Response(headers=[("Set-Cookie", each) for each in ours + others])

    rig.backend.handler = handler
    assert (await rig.call(headers=HEADER)).headers.getall("Set-Cookie") == others


async def test_a_cookie_that_no_longer_counts_is_removed(rig):
    response = await rig.call(headers={"Cookie": "unpin-token=old"})
    assert response.headers["Set-Cookie"] == "unpin-token=; Path=/; HttpOnly; SameSite=Lax; Max-Age=0"


async def test_a_new_token_ends_what_the_old_one_began(rig):
    rig.backend.handler = echo_socket
    async with rig.http.ws_connect(f"{rig.url}/?{COOKIE}") as socket:
        await socket.send_str("hello")
        assert await socket.receive_str() == "hello"
        rig.actor("Running", token="new")
        assert (await socket.receive()).type is aiohttp.WSMsgType.CLOSE

    await rig.seen("Paused", token="new")
    held = guess(rig, "new")
    await rig.held(1)
    rig.actor("Paused", token="newer")
    assert reason_of(await held) == (401, "WrongToken")


async def test_a_token_that_the_watch_has_not_brought_yet_is_taken(rig):
    rig.kube.lag = True
    rig.actor("Running", token="new")
    call = guess(rig, "new")
    await until(lambda: rig.kube.reads)
    rig.kube.lag = False
    assert (await call).status == 200


async def test_a_caller_has_few_guesses_even_all_at_once_and_then_more_later(rig, monkeypatch):
    answers = await asyncio.gather(*(guess(rig, f"wrong{number}") for number in range(30)))
    assert Counter(answer.status for answer in answers) == {401: 10, 429: 20}
    right = await guess(rig, TOKEN)
    assert reason_of(right) == (429, "TooManyFailures") and 0 < int(right.headers["Retry-After"]) <= 60

    monkeypatch.setattr("unpin.gateway.guesses.WINDOW_SECONDS", 0)
    assert {(await guess(rig, client="192.0.2.1")).status for _ in range(12)} == {401}


async def test_one_users_guesses_lock_out_nobody_else(rig):
    rig.pool("abroad")
    await rig.seen("Running", name="bob", token="bobs")
    assert (await guess(rig, TOKEN, "192.0.2.1")).status == 200
    answers = [await guess(rig, client="192.0.2.1") for _ in range(110)]
    assert answers[-1].status == 429

    assert (await guess(rig, TOKEN, "192.0.2.1")).status == 200  # behind one NAT, and known from before
    assert (await guess(rig, TOKEN, "192.0.2.2")).status == 200
    assert (await guess(rig, "bobs", "192.0.2.1", host="bob.home")).status == 200
    assert (await guess(rig, TOKEN, http=rig.session(STRANGER))).status == 200


async def test_a_caller_gains_little_by_naming_other_clients(start):
    rig = await start(max_token_failures=1)
    await rig.seen("Running", token=TOKEN)
    answers = [await guess(rig, client=f"192.0.2.{number}") for number in range(12)]
    assert [answer.status for answer in answers] == [401] * 10 + [429] * 2
