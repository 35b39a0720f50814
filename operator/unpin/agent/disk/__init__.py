"""Keeping room on the disk for pauses, and writing the agent's records when none is left."""
