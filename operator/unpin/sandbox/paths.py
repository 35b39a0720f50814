"""Where the agent finds its tools and the node's cgroups."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class NodePaths:
    """The paths in the agent's container. Tests give others."""

    init: Path = Path("/usr/local/bin/unpin-init")
    cgroups: Path = Path("/host/cgroup")
    cgroup_namespace: Path = Path("/proc/1/ns/cgroup")  # the one that `cgroups` was mounted in
    locks: Path = Path("/run/unpin-workers.lock")  # in memory, and out of every tenant's sight
    step_timeout: float = 60  # seconds for a step of a launch that a tenant could hold up
    page_patience: float = 120  # seconds that a lazily restored actor waits for any of its pages

    @property
    def files(self) -> Path:
        return self.init.with_name("unpin-files")

    @property
    def idle(self) -> Path:
        return self.init.with_name("unpin-idle")

    @property
    def pages(self) -> Path:
        return self.init.with_name("unpin-pages")

    @property
    def trial(self) -> Path:
        return self.init.with_name("unpin-trial")

    @property
    def xsave(self) -> Path:
        return self.init.with_name("unpin-xsave")
