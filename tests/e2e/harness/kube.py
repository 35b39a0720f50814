"""kubectl for changes, and the API behind `kubectl proxy` for the many reads."""

import json
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import urlencode

import yaml

from tests.e2e.harness.waiting import eventually

ROOT = Path(__file__).parents[3]
SYSTEM = "unpin-system"
API_VERSION = "unpin.dev/v1alpha1"
UNPIN_KINDS = ("pausedactors", "workerpools", "snapshots")
PREFIXES = dict.fromkeys(UNPIN_KINDS, f"/apis/{API_VERSION}") | {
    "daemonsets": "/apis/apps/v1",
    "deployments": "/apis/apps/v1",
    "leases": "/apis/coordination.k8s.io/v1",
    "networkpolicies": "/apis/networking.k8s.io/v1",
    "poddisruptionbudgets": "/apis/policy/v1",
}


def run(*command, stdin=""):
    # In a session of its own, as is the proxy, so that Ctrl-C does not break what cleans up.
    done = subprocess.run(
        command,
        input=stdin,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=180,
        start_new_session=True,
    )
    assert done.returncode == 0, f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def kubectl(*arguments, stdin=""):
    return run("kubectl", *arguments, stdin=stdin)


def evict(namespace, pod, grace=None):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    eviction["deleteOptions"] = {"gracePeriodSeconds": grace}
    path = f"/api/v1/namespaces/{namespace}/pods/{pod}/eviction"
    kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))


class Object(dict):
    """A Kubernetes object as it was at one moment."""

    @property
    def name(self):
        return self["metadata"]["name"]

    @property
    def namespace(self):
        return self["metadata"]["namespace"]

    @property
    def uid(self):
        return self["metadata"]["uid"]

    @property
    def deleting(self):
        return "deletionTimestamp" in self["metadata"]

    @property
    def status(self):
        return self.get("status", {})

    def condition(self, type_):
        return next((each for each in self.status.get("conditions", []) if each["type"] == type_), {})

    def holds(self, type_):
        return self.condition(type_).get("status") == "True"

    def reason(self, type_):
        return self.condition(type_).get("reason")

    def message(self, type_):
        return self.condition(type_).get("message", "")

    def __repr__(self):
        return yaml.safe_dump({self.name: self.status}, width=200)


class _Connection(HTTPConnection):
    def __init__(self, path, timeout):
        super().__init__("localhost", timeout=timeout)
        self._path = path

    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(str(self._path))


def _collection(kind, namespace):
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{PREFIXES.get(kind, '/api/v1')}{scope}/{kind}"


class Api:
    def __init__(self, socket_path, user=None):
        self._socket_path = socket_path
        self._identity = {"Impersonate-User": user} if user else {}

    def acting_as(self, user):
        """The same, with only that user's rights. Watches stay the administrator's."""
        return Api(self._socket_path, user)

    def request(self, method, path, body=None, headers=None, timeout=30):
        """Return the status and the text of the answer."""
        connection = _Connection(self._socket_path, timeout)
        try:
            connection.request(method, path, body, self._identity | (headers or {}))
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def get(self, kind, name, namespace=None):
        """Return the object, or None if there is none."""
        status, text = self.request("GET", f"{_collection(kind, namespace)}/{name}")
        assert status in (HTTPStatus.OK, HTTPStatus.NOT_FOUND), text
        return Object(json.loads(text)) if status == HTTPStatus.OK else None

    def list(self, kind, namespace=None, labels="", fields=""):
        query = urlencode({"labelSelector": labels, "fieldSelector": fields})
        status, text = self.request("GET", f"{_collection(kind, namespace)}?{query}")
        assert status == HTTPStatus.OK, text
        return [Object(item) for item in json.loads(text)["items"]]

    def list_at(self, kind, namespace, version=None):
        """The objects now or at a past resourceVersion, and that version; or None if it is forgotten."""
        query = urlencode({"resourceVersion": version, "resourceVersionMatch": "Exact"} if version else {})
        status, text = self.request("GET", f"{_collection(kind, namespace)}?{query}")
        if status == HTTPStatus.GONE:
            return None
        assert status == HTTPStatus.OK, text
        listed = json.loads(text)
        return [Object(item) for item in listed["items"]], listed["metadata"]["resourceVersion"]

    def create(self, kind, manifest, namespace=None):
        return self._change("POST", _collection(kind, namespace), manifest)

    def patch(self, kind, name, patch, namespace=None):
        path = f"{_collection(kind, namespace)}/{name}"
        return self._change("PATCH", path, patch, "application/merge-patch+json")

    def delete(self, kind, name, namespace=None, grace=None, propagation=None):
        options = {"gracePeriodSeconds": grace, "propagationPolicy": propagation}
        return self._change("DELETE", f"{_collection(kind, namespace)}/{name}", options)

    def delete_unprotected(self, kind, name, namespace):
        """Remove an object's finalizers, and delete it before anyone has put one back."""
        path = f"{_collection(kind, namespace)}/{name}"
        for _ in range(100):
            bare = self.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
            if bare is None or bare.deleting:
                return
            options = json.dumps({"preconditions": {"resourceVersion": bare["metadata"]["resourceVersion"]}})
            status, text = self.request("DELETE", path, options, {"Content-Type": "application/json"})
            if status != HTTPStatus.CONFLICT:
                assert HTTPStatus(status).is_success or status == HTTPStatus.NOT_FOUND, text
                return
        raise AssertionError(f"{name} was always changed before it could be deleted")

    def _change(self, method, path, body, content_type="application/json"):
        """Return the answer, or None if there is no such object."""
        status, text = self.request(method, path, json.dumps(body), {"Content-Type": content_type})
        assert HTTPStatus(status).is_success or status == HTTPStatus.NOT_FOUND, text
        return None if status == HTTPStatus.NOT_FOUND else Object(json.loads(text))

    def watch(self, kind, namespace, version, seconds=60):
        """Yield the type and the object of each event after a resourceVersion, or else after a list."""
        if version is None:
            status, text = self.request("GET", _collection(kind, namespace))
            assert status == HTTPStatus.OK, text
            listed = Object(json.loads(text))
            yield from (("ADDED", Object(item)) for item in listed["items"])
            yield "BOOKMARK", listed
            version = listed["metadata"]["resourceVersion"]
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version}
        connection = _Connection(self._socket_path, timeout=seconds + 10)
        try:
            connection.request(
                "GET", f"{_collection(kind, namespace)}?{urlencode(query)}&timeoutSeconds={seconds}"
            )
            response = connection.getresponse()
            assert response.status == HTTPStatus.OK, response.read()
            for event in map(json.loads, response):
                yield event["type"], Object(event["object"])
        finally:
            connection.close()

    @contextmanager
    def record(self, kind, name, namespace=None):
        """Yield a list that gets every state of an object, from the block's start to its end."""
        query = urlencode({"watch": "true", "resourceVersion": "0", "fieldSelector": f"metadata.name={name}"})
        connection = _Connection(self._socket_path, timeout=None)
        connection.request("GET", f"{_collection(kind, namespace)}?{query}")
        stream = connection.sock
        response = connection.getresponse()
        assert response.status == HTTPStatus.OK, response.read()
        history = []

        def follow():
            with suppress(OSError, HTTPException):  # how the watch ends when it is shut down
                for line in response:
                    history.append(Object(json.loads(line)["object"]))

        def versions():
            return [state["metadata"].get("resourceVersion") for state in history]

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            eventually(f"the watch of {name} to begin", versions)
            yield history
            if last := self.get(kind, name, namespace):
                version = last["metadata"]["resourceVersion"]
                eventually(f"the watch of {name} to catch up", versions, lambda seen: version in seen)
        finally:
            stream.shutdown(socket.SHUT_RDWR)
            thread.join()
            connection.close()


@contextmanager
def connect(directory, log=None):
    """The proxy has an administrator's rights, so it listens on a socket in a private directory."""
    path = directory / "api"
    command = ["kubectl", "proxy", f"--unix-socket={path}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, start_new_session=True) as proxy:
        try:
            assert proxy.stdout.readline(), "kubectl proxy did not start"
            yield Api(path)
        finally:
            proxy.kill()
