"""The size that a run reports, from which the operator decides whether to drain it while it runs."""


def large_bytes(footprint: int, least_bytes: int, reported: int) -> int:
    """Round a footprint up to a power of two, or down to 0 if it is less than `least_bytes` or that is 0.

    The result falls only once the footprint is a quarter below a step, so that it does not flutter.
    """
    if not least_bytes:
        return 0
    if max(least_bytes, reported // 2) * 3 // 4 <= footprint <= reported:
        return reported
    return 1 << (footprint - 1).bit_length() if footprint >= least_bytes else 0
