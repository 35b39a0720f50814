"""Headless Chromium, driven over its debugging port. The connection to its first tab stays open."""

import json
import subprocess

import websocket
from helpers import call, once_it_works

PORT = "http://127.0.0.1:9222/json"
QUIET = ("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "about:blank")


def open_tab():
    tab = call(f"{PORT}/new?about:blank", method="PUT")
    return websocket.create_connection(tab["webSocketDebuggerUrl"], timeout=60, suppress_origin=True)


def ask(tab, method, **params):
    tab.send(json.dumps({"id": 1, "method": method, "params": params}))
    while "id" not in (message := json.loads(tab.recv())):
        pass
    return message["result"]


def evaluate(tab, expression):
    return ask(tab, "Runtime.evaluate", expression=expression, awaitPromise=True)["result"]["value"]


def setup():
    global first
    subprocess.Popen(
        ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-port=9222", *QUIET]
    )
    first = once_it_works(open_tab)
    evaluate(first, "window.count = 0")


def check():
    count = evaluate(
        first, "new Promise(done => setTimeout(() => done(document.body.innerText = ++count), 10))"
    )
    ask(first, "Page.bringToFront")
    assert ask(first, "Page.captureScreenshot")["data"]
    another = open_tab()
    assert evaluate(another, "6 * 7") == 42
    ask(another, "Page.close")
    another.close()
    return str(count)
