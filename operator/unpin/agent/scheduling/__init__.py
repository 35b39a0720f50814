"""The order in which transfers run, and how fast they go."""
