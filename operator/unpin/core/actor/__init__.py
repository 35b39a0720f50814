"""Decisions about a PausedActor: when it is paused and resumed, and what its status says."""
