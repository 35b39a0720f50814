"""Asks a node's agent whether a run still serves, for when the view is too old to say."""

import aiohttp
from pydantic import ValidationError
from yarl import URL

from unpin.api.gateway import RUN_PATH, RunPlace
from unpin.core.cluster.ids import run_id
from unpin.gateway.objects import Route
from unpin.gateway.view import View

_TIMEOUT = aiohttp.ClientTimeout(total=2.5)
_MOST_BYTES = 1024


class Agents:
    def __init__(self, view: View) -> None:
        self._view = view
        self._http = aiohttp.ClientSession(timeout=_TIMEOUT, connector=aiohttp.TCPConnector(limit=0))

    async def close(self) -> None:
        await self._http.close()

    async def confirm(self, namespace: str, actor_uid: str, route: Route) -> bool:
        """Tell whether the agent says, now, that the run lives in its slot.

        Another pod may have the agent's address by now. The question does not name the worker, and the answer must.
        """
        if not (agent := self._view.agent_on(route.node)):
            return False
        path = RUN_PATH.format(namespace=namespace, id=run_id(actor_uid, route.run))
        url = URL.build(scheme="http", host=agent[0], port=agent[1], path=path)
        try:
            async with self._http.get(url, allow_redirects=False, raise_for_status=True) as response:
                if not 0 < (response.content_length or 0) <= _MOST_BYTES:
                    return False
                place = RunPlace.model_validate_json(await response.read())
        except (aiohttp.ClientError, OSError, ValidationError):
            return False
        return (place.worker_uid, place.slot) == (route.worker_uid, route.slot)
