"""Decisions about a WorkerPool: which workers it has, and which of them an actor gets."""
