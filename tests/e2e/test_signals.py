"""Nothing runs past its snapshot, whatever signals it gets."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.client import IncompleteRead

from tests.e2e.harness import templates
from tests.e2e.harness.waiting import eventually


@contextmanager
def called_without_rest(actor):
    """Yield a list that gets each count that the actor answers."""
    path, counts, enough = f"{actor.proxy_path()}/", [], threading.Event()

    def call():
        while not enough.is_set():
            with suppress(TimeoutError, IncompleteRead):  # the snapshot may fall inside an answer
                code, text = actor.tenant.api.request("POST", path)
                if code == HTTPStatus.OK:
                    counts.append(json.loads(text)["count"])

    with ThreadPoolExecutor() as threads:
        calls = threads.submit(call)
        try:
            eventually("some answers", lambda: len(counts) >= 10 or calls.done())
            yield counts
        finally:
            enough.set()
        calls.result()


def test_an_actor_that_sends_itself_sigcont_neither_answers_nor_writes_after_its_snapshot(editor):
    restless = templates.pod(templates.PYTHON_IMAGE, "python", "-c", templates.program("restless.py"))
    alice = editor.pool(restless, workers=1).actor()

    with called_without_rest(alice) as answered:
        alice.pause()
    alice.resume()

    resumed = json.loads(alice.request("GET", "/"))
    assert (resumed["count"] >= max(answered), resumed["strays"]) == (True, []), (max(answered), resumed)
