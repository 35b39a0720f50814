"""Chooses the proxy to the API server by kubectl's rules.

Python's own rules differ: they know no ranges of addresses, and do not exempt loopback.
"""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from unpin.kube.errors import KubeError


def choose(server: str, proxy_url: str | None) -> str | None:
    """Return the kubeconfig's `proxy_url` if it has one, or else the environment's proxy for this server."""
    if proxy_url:
        return _checked(proxy_url, "the kubeconfig's proxy-url")
    target = URL(server)
    variable = f"{target.scheme.upper()}_PROXY"
    if not (given := _setting(variable)) or _is_exempt(target.host or "", target.port):
        return None
    return _checked(given if "://" in given else f"http://{given}", variable)


def _setting(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _checked(text: str, source: str) -> str:
    """Return a proxy's URL if it is usable. An error never quotes the URL, which may hold a password."""
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme.startswith("socks"):
        raise KubeError(f"{source} names a SOCKS proxy, and only http and https proxies are supported")
    if url.scheme not in ("http", "https") or not url.host:
        raise KubeError(f"{source} is not of the form http[s]://[USER:PASSWORD@]HOST[:PORT]")
    return text


def _is_exempt(host: str, port: int | None) -> bool:
    entries = ["localhost", "127.0.0.0/8", "::1", *_setting("NO_PROXY").lower().split(",")]
    return any(_covers(entry.strip(), host, port) for entry in entries)


def _covers(entry: str, host: str, port: int | None) -> bool:
    """Tell whether one entry of NO_PROXY applies to this host and port."""
    if entry == "*":
        return True
    if entry.startswith("[") or entry.count(":") == 1:
        entry = entry.removesuffix(f":{port}").strip("[]")  # with another port it matches nothing
    try:
        address = ip_address(host)
    except ValueError:
        if entry.startswith((".", "*.")):
            return host.endswith(entry.removeprefix("*"))
        return bool(entry) and f".{host}".endswith(f".{entry}")
    with suppress(ValueError):
        return address in ip_network(entry, strict=False)
    return False
