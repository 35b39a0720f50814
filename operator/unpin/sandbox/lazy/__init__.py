"""Lazy restore: an actor runs before its memory is in, and a loader gives it each page after checking it."""
