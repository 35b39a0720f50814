"""Who may connect to the actors of a pool that has `gateway.exclusive`."""

from unpin.core.cluster.view import View


def gateway_addresses(view: View) -> tuple[str, ...]:
    """The addresses of the gateway's pods, from before they are ready until they have ended."""
    return tuple(sorted({pod.ip for pod in view.gateway_pods()}))
