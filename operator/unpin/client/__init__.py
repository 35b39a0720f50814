"""Creates and drives actors from a program, with the rights of its kubeconfig or service account.

    with Client() as unpin:
        box = unpin.create(pool="sandboxes")
        print(box.run("uname -a").stdout)

`AsyncClient` has the same methods, as coroutines. docs/client.md is the manual.
"""

from unpin.client.actor import AsyncActor
from unpin.client.blocking import Actor, Client, Files, Job, Process
from unpin.client.client import AsyncClient
from unpin.client.entries import Entry
from unpin.client.errors import (
    ActorError,
    ApiError,
    CommandFailed,
    CommandTimeout,
    Conflict,
    Forbidden,
    Interrupted,
    NotFound,
    UnpinError,
    Unreachable,
    WaitTimeout,
)
from unpin.client.files import AsyncFiles
from unpin.client.jobs import AsyncJob
from unpin.client.local import Copied
from unpin.client.processes import AsyncProcess
from unpin.client.results import Output, Result
from unpin.client.specs import from_config_map, from_secret
from unpin.client.urls import Url

__all__ = [
    "Actor",
    "ActorError",
    "ApiError",
    "AsyncActor",
    "AsyncClient",
    "AsyncFiles",
    "AsyncJob",
    "AsyncProcess",
    "Client",
    "CommandFailed",
    "CommandTimeout",
    "Conflict",
    "Copied",
    "Entry",
    "Files",
    "Forbidden",
    "Interrupted",
    "Job",
    "NotFound",
    "Output",
    "Process",
    "Result",
    "UnpinError",
    "Unreachable",
    "Url",
    "WaitTimeout",
    "from_config_map",
    "from_secret",
]
