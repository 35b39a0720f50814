"""Counts the writes that this process sends to the API server."""

import re

import aiohttp
from prometheus_client import Counter

_WRITES = Counter(
    "unpin_api_writes_total",
    "Writes to the API server, by status code, or none if no answer came.",
    ["resource", "method", "code"],
)
_RESOURCE = re.compile(r"/(?:api|apis/[^/]+)/v[^/]+/(?:namespaces/[^/]+/)?([^/]+)")


async def count_writes(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Count a request if it is a write. This is an aiohttp middleware."""
    code = "none"
    try:
        response = await send(request)
        code = str(response.status)
        return response
    finally:
        if request.method != "GET" and (resource := _RESOURCE.search(request.url.path)):
            _WRITES.labels(resource[1], request.method, code).inc()
