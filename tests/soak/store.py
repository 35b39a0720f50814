"""A real S3 server where the nodes reach it, which can be stopped and started again."""

import os
from contextlib import ExitStack

from tests.e2e.harness.cluster import control
from tests.support.s3 import s3_server

# In a session of its own, so that Ctrl-C leaves it for the deletions that follow.
_NOTING_ITS_PID = "setsid", "sh", "-c", 'echo $$ >pid; exec "$@"', "sh"


class Store:
    def __init__(self, directory):
        self.server = None
        self._directory = directory
        self._running = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        if self._running:
            return
        host, *launcher = control("server-place").split()
        as_before = {}
        if first := self.server:
            keys = {"MINIO_ROOT_USER": first.key_id, "MINIO_ROOT_PASSWORD": first.key}
            as_before = {"port": int(first.endpoint.rpartition(":")[2]), "settings": keys}
        running = ExitStack()
        server = s3_server(self._directory, host, launcher=[*_NOTING_ITS_PID, *launcher], **as_before)
        started = running.enter_context(server)
        self.server, self._running = first or started, running

    def stop(self):
        if running := self._running:
            self._running = None
            running.close()

    def signal(self, number):
        assert self._running, "the store does not run"
        os.kill(int((self._directory / "pid").read_text()), number)

    def objects(self, namespace):
        """The snapshot id and the name of each object, whose key ends in ID/DIGEST/NAME."""
        return {(key.split("/")[-3], key.split("/")[-1]) for key in self.server.objects(namespace)}
