"""Says what an administrator can do when CRIU fails the self-test."""

from contextlib import suppress
from pathlib import Path

from unpin.sandbox.linux import labels

_NO_PTRACE = "3"
_MODULE_REMEDIES = {
    labels.APPARMOR: " Look for AppArmor's denials in the node's audit log.",
    labels.SELINUX: (
        " SELinux must let containers use capabilities: turn on the boolean virt_sandbox_use_all_caps, or "
        "container_use_host_all_caps on Debian. Look for other denials in the node's audit log."
    ),
}


def remedy(failure: str) -> str:
    """Return the advice for a failure of the self-test, after a space, or "" if the failure gives its own."""
    with suppress(FileNotFoundError):
        if Path("/proc/sys/kernel/yama/ptrace_scope").read_text().strip() == _NO_PTRACE:
            return " CRIU needs ptrace: boot the node with kernel.yama.ptrace_scope at 2 or less."
    if "SELinux policy" in failure:
        return (
            " Allow the agent's domain the permission process:dyntransition to the containers' domain, "
            "as container-selinux does."
        )
    if "test actor" not in failure:
        return ""  # it names its own
    remedy = (
        " The node needs Linux 5.10 or later with CONFIG_CHECKPOINT_RESTORE, and the agent must be privileged "
        "and have the CRIU of its image."
    )
    return remedy + _MODULE_REMEDIES.get(labels.node_module(), "")
