"""Resume any paused actor on any free worker."""
