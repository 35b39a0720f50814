"""Says where the gateway serves an actor."""

from typing import Self

from yarl import URL

from unpin.api import names

IN_CLUSTER = f"http://unpin-gateway.{names.SYSTEM_NAMESPACE}"


class Url(str):
    """An actor's URL. Send `headers` with each request, or give `for_browser` to a person."""

    headers: dict[str, str]
    for_browser: str | None  # with the token in it; None without a domain for the gateway

    @classmethod
    def of(cls, host: str, gateway: URL | None, token: str | None) -> Self:
        """`host` is how the gateway knows the actor, and `gateway` has a domain with a wildcard name."""
        if gateway is None:
            url = cls(IN_CLUSTER)
            url.headers, url.for_browser = {"Host": host}, None
        else:
            own = gateway.with_host(f"{host}.{gateway.host}")
            url = cls(own)
            url.headers, url.for_browser = {}, str(own.with_query({"unpin-token": token} if token else {}))
        if token:
            url.headers["Unpin-Token"] = token
        return url


def parse_gateway(text: str) -> URL:
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.host or url.path != "/":
        raise ValueError(f"the gateway {text!r} is not of the form http[s]://DOMAIN[:PORT]")
    return url.origin()
