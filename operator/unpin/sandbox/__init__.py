"""Runs actors inside worker containers, and checkpoints and restores them.

`engine` says what the agent needs. `base` provides it around a `run.checkpointer.Checkpointer`, and `criu` is
the one engine so far. Another would be a folder beside that one.
"""
