"""Decisions about a node: whether it needs a guard, and when its drain may go on."""
