"""Jupyter Server with a kernel. The WebSocket to the kernel stays open."""

import json
import subprocess
import uuid

import websocket
from helpers import call, once_it_works

API = "127.0.0.1:8888/api"


def execute(expression, code=""):
    header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "session": "check", "version": "5.3"}
    content = {"code": code, "silent": False, "user_expressions": {"value": expression}}
    channels.send(
        json.dumps(
            {"header": header, "parent_header": {}, "metadata": {}, "content": content, "channel": "shell"}
        )
    )
    while (message := json.loads(channels.recv()))["msg_type"] != "execute_reply":
        pass
    assert message["content"]["status"] == "ok", message
    return message["content"]["user_expressions"]["value"]["data"]["text/plain"]


def setup():
    global channels
    subprocess.Popen(
        ["jupyter", "server", "--IdentityProvider.token=", "--ServerApp.disable_check_xsrf=True"]
    )
    session = {"path": "work.ipynb", "type": "notebook", "kernel": {"name": "python3"}}
    kernel = once_it_works(lambda: call(f"http://{API}/sessions", session))["kernel"]["id"]
    channels = websocket.create_connection(f"ws://{API}/kernels/{kernel}/channels", timeout=60)
    execute("count", "count = 0")


def check():
    count = execute("count", "count += 1")
    # Both write to an SQLite database that has been open since before the move.
    execute("0", "get_ipython().history_manager.writeout_cache()")
    cell = {"cell_type": "markdown", "id": "a", "metadata": {}, "source": count}
    notebook = {"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    call(f"http://{API}/contents/work.ipynb", {"type": "notebook", "content": notebook}, "PUT")
    assert call(f"http://{API}/contents/work.ipynb")["content"]["cells"][0]["source"] == count
    return count
