"""What an administrator can set, and the times that decisions depend on, in seconds."""

from dataclasses import dataclass

from unpin.api.agent import SELF_FENCE_SECONDS

# An agent that restarts within this time disturbs no status.
SILENT_AFTER = 15.0
# A deleted Node's agent has stopped its actors by then.
GONE_AFTER = SELF_FENCE_SECONDS + 15.0
# A guard's image is on its node already, so one that takes longer is stuck.
GUARD_STARTS_WITHIN = 60.0
# A slot stays reserved this long for a status write whose answer was lost.
RESERVATION_DEADLINE = 60.0


@dataclass(frozen=True)
class Settings:
    # Both are shell patterns. A leaving taint stops placements; a termination taint moves running actors too.
    leaving_taints: tuple[str, ...] = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
    termination_taints: tuple[str, ...] = (
        "cloud.google.com/impending-node-termination",
        "aws-node-termination-handler/*",
    )
    worker_start_deadline: float = 600.0
    namespace_cap: int = 1 << 40  # bytes, counting each snapshot once
    store_endpoints: tuple[str, ...] = ()  # allowed besides the providers' own
    idle_digest: str = ""  # the start of the SHA-256 of the program that new workers run


def backoff(count: int, first: float, longest: float) -> float:
    return min(longest, first * 2.0 ** min(count - 1, 20))
