"""Finds the API server and the credentials for it, and sets up kubernetes-asyncio with them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from kubernetes_asyncio.client import ApiClient, Configuration
from kubernetes_asyncio.config import load_incluster_config, load_kube_config
from kubernetes_asyncio.config.incluster_config import SERVICE_TOKEN_FILENAME
from kubernetes_asyncio.config.kube_config import KubeConfigMerger

from unpin.api.model import Json
from unpin.kube import proxy
from unpin.kube.errors import KubeError


class _Configuration(Configuration):
    async def get_api_key_with_prefix(self, identifier: str, alias: str | None = None) -> str:
        """Return the token without the newline that its file may end in, which no header can carry."""
        return (await super().get_api_key_with_prefix(identifier, alias) or "").strip()


class _ApiClient(ApiClient):
    def sanitize_for_serialization(self, obj: Any) -> Any:
        """Prepare a body for encoding. The library's own way, made for its models, adds 7% to a write's CPU time."""
        return msgspec.to_builtins(obj)


async def load(
    context: str | None, *, like_kubectl: bool = False, kubeconfig: str | None = None
) -> Configuration:
    """Load the server's address and the credentials.

    In a pod they are those of its service account, unless KUBECONFIG or a context asks for a kubeconfig.
    With `like_kubectl`, a kubeconfig's server is reached through the proxy that kubectl would use.
    """
    paths = kubeconfig or _kubeconfig_paths(context)
    if paths and not _any_exists(paths):
        raise KubeError(f"there is no kubeconfig at {paths}: set KUBECONFIG, or run in a cluster")

    configuration = _Configuration()
    configuration.disable_strict_ssl_verification = True  # many cluster CAs lack the extensions it demands
    # Callers limit their own concurrency: a Lease's renewal must never queue for a connection.
    configuration.connection_pool_maxsize = 0
    with _naming_the_source(paths):
        if paths:
            await load_kube_config(paths, context, configuration, persist_config=False)
            if like_kubectl:
                configuration.proxy = proxy.choose(str(configuration.host), configuration.proxy)
        else:
            load_incluster_config(configuration)
    return configuration


async def new_client(context: str | None, *, like_kubectl: bool) -> ApiClient:
    """Make a client from freshly loaded credentials. The caller must close it."""
    configuration = await load(context, like_kubectl=like_kubectl)
    with _naming_the_source(_kubeconfig_paths(context)):  # the client reads the certificates
        return _ApiClient(configuration)


def load_context(context: str | None, kubeconfig: str | None) -> tuple[str, Json]:
    """Return the default namespace, and the kubeconfig's entry for the user. Call it after `load`."""
    paths = kubeconfig or _kubeconfig_paths(context)
    with _naming_the_source(paths):
        if not paths:
            return Path(SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip(), {}
        merged: Any = KubeConfigMerger(paths).config
        chosen = merged["contexts"].get_with_name(context or merged["current-context"])["context"].value
        user = merged["users"].get_with_name(chosen.get("user"), safe=True)
        return chosen.get("namespace") or "default", (user.value.get("user") or {}) if user else {}


def _kubeconfig_paths(context: str | None) -> str | None:
    """Return where the kubeconfig is, or None if the pod's service account is to be used."""
    chosen = os.environ.get("KUBECONFIG")
    in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ and not chosen and not context
    return None if in_cluster else chosen or "~/.kube/config"


def _any_exists(paths: str) -> bool:
    return any(os.path.exists(os.path.expanduser(path)) for path in paths.split(os.pathsep))


@contextmanager
def _naming_the_source(paths: str | None) -> Iterator[None]:
    """Turn any error into a KubeError that says where the credentials came from."""
    try:
        yield
    except KubeError:
        raise
    except Exception as error:  # the loader does not validate, so a malformed file can raise anything
        source = f"the kubeconfig {paths}" if paths else "the pod's service account"
        raise KubeError(f"cannot use {source}: {' '.join(str(error).split())}") from error
