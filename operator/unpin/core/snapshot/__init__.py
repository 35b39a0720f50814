"""Decisions about a Snapshot: where its copies are, where they go, and when they are deleted."""
