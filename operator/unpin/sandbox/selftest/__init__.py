"""Tests whether this node can start, checkpoint and restore an actor."""
