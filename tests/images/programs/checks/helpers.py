"""What the checks share."""

import json
import time
import urllib.request


def call(url, body=None, method=None):
    request = urllib.request.Request(url, body and json.dumps(body).encode(), method=method)
    with urllib.request.urlopen(request, timeout=60) as answer:
        return json.load(answer)


def once_it_works(function, failure=OSError):
    deadline = time.monotonic() + 120
    while True:
        try:
            return function()
        except failure:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
