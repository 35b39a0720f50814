"""Real actors under overlapping faults, and a checker that imports nothing from unpin. See docs/soak.md."""
