"""What an administrator can set. docs/storage.md explains each."""

from dataclasses import dataclass

MIB = 1 << 20
GIB = 1 << 30

# By default the kubelet evicts pods when less than 15% is free, and collects images below 16%.
BESIDE_A_KUBELET = {"keep_free_percent": 17, "keep_free_bytes": 1 << 63}


@dataclass(frozen=True)
class Limits:
    """The values of the agent's flags.

    Rates are in bytes a second. A bandwidth of 0 is no limit, and a scrub rate of 0 is no scrub.
    """

    default_storage_limit: int = 10 * GIB
    cache_bytes: int = 2 * GIB
    keep_free_percent: float = 10
    keep_free_bytes: int = 10 * GIB
    floor_bytes: int = 16 * MIB
    concurrent_resumes: int = 8
    concurrent_copies: int = 3
    concurrent_uploads: int = 3
    concurrent_checkpoints: int = 8
    drain_bandwidth: int = 0
    background_bandwidth: int = 0
    yield_bandwidth: int = 4 * MIB
    scrub_rate: int = 8 * MIB
    scrub_interval: float = 24 * 3600
    lazy_restore_from: int = 64 * MIB  # of memory; 0 is never
    incremental_from: int = 64 * MIB  # 0 is never
