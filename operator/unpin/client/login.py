"""Logs in with a kubeconfig, or with the service account of the pod that the program runs in."""

import ssl
from collections.abc import Iterator
from urllib.parse import quote

from kubernetes_asyncio.client import Configuration

from unpin.api.model import Json
from unpin.client.connection import Login
from unpin.client.errors import UnpinError
from unpin.kube import config
from unpin.kube.errors import KubeError


async def log_in(kubeconfig: str | None, context: str | None, namespace: str | None) -> Login:
    try:
        loaded = await config.load(context, like_kubectl=True, kubeconfig=kubeconfig)
        default_namespace, user = config.load_context(context, kubeconfig)
        options = {"ssl": _tls(loaded), "server_hostname": loaded.tls_server_name, "proxy": loaded.proxy}
    except KubeError as error:
        raise UnpinError(str(error)) from None
    except OSError as error:
        raise UnpinError(f"cannot use the cluster's certificates: {error}") from None
    token = await loaded.get_api_key_with_prefix("BearerToken")
    headers = (*([("Authorization", token)] if token else ()), *_impersonation(user))
    return Login(str(loaded.host), namespace or default_namespace, headers, options)


def _tls(loaded: Configuration) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=loaded.ssl_ca_cert)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many cluster CAs lack the extensions that it demands
    if loaded.cert_file:
        context.load_cert_chain(loaded.cert_file, loaded.key_file)
    if not loaded.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _impersonation(user: Json) -> Iterator[tuple[str, str]]:
    """Yield the headers for a kubeconfig's `as`. kubernetes-asyncio ignores it, which would give more rights."""
    for key, header in {"as": "Impersonate-User", "as-uid": "Impersonate-Uid"}.items():
        if user.get(key):
            yield header, user[key]
    for group in user.get("as-groups") or ():
        yield "Impersonate-Group", group
    for name, values in (user.get("as-user-extra") or {}).items():
        for value in values:
            yield f"Impersonate-Extra-{quote(name, safe='')}", value
