"""Thousands of paused actors in seconds: copies of those that the operator made, put straight into etcd."""

import base64
import itertools
import json
import uuid

import aiohttp

from unpin.api.agent import Origin
from unpin.api.names import GROUP
from unpin.kube.paths import RESOURCES

_PUTS_IN_A_TRANSACTION = 128  # etcd's limit


def actor_name(number):
    return f"actor-{number:06}"


async def everything(kube, kind):
    return [item async for items, _ in kube.pages(kind) for item in items]


class Population:
    def __init__(self, etcd_url, actors, snapshots, agents, origins):
        self._etcd_url, self._agents, self._origins = etcd_url, agents, origins
        by_name = {snapshot["metadata"]["name"]: snapshot for snapshot in snapshots}
        self._patterns = itertools.cycle([(actor, by_name[actor["status"]["snapshot"]]) for actor in actors])
        self.size = len(actors)

    async def grow_to(self, size):
        """Only while no operator runs, or it would find actors whose Snapshots are not there yet."""
        bodies = (body for number in range(self.size, size) for body in self._clone(actor_name(number)))
        async with aiohttp.ClientSession(raise_for_status=True) as http:
            for batch in itertools.batched(bodies, _PUTS_IN_A_TRANSACTION):
                transaction = {"success": [{"requestPut": _record(body)} for body in batch]}
                async with http.post(f"{self._etcd_url}/v3/kv/txn", json=transaction) as answer:
                    await answer.read()
        self.size = size

    def _clone(self, name):
        pattern = next(self._patterns)
        old, uid = pattern[0]["metadata"], str(uuid.uuid4())
        text = json.dumps(pattern)
        for before, after in (
            (f"{old['name']}-{old['uid'][:5]}", f"{name}-{uid[:5]}"),
            (old["name"], name),
            (old["uid"], uid),
            (old["uid"].replace("-", ""), uid.replace("-", "")),  # in the stand-ins' digest
            (pattern[1]["metadata"]["uid"], str(uuid.uuid4())),
        ):
            text = text.replace(before, after)
        actor, snapshot = json.loads(text)
        address = old["namespace"], snapshot["status"]["id"]
        self._origins[address] = Origin.model_validate(snapshot["status"]["origin"])
        for copy in snapshot["status"]["copies"]:
            self._agents[copy["node"]].hold(address)
        return actor, snapshot


def _record(body):
    metadata = body["metadata"]
    del metadata["resourceVersion"]  # etcd's revision stands for it
    key = f"/registry/{GROUP}/{RESOURCES[body['kind']].plural}/{metadata['namespace']}/{metadata['name']}"
    return {
        "key": base64.b64encode(key.encode()).decode(),
        "value": base64.b64encode(json.dumps(body, separators=(",", ":")).encode()).decode(),
    }
