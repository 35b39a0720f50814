"""Saves memory and layers in files that snapshots can share, so that a snapshot costs what changed."""
