"""Runs actors inside worker containers, and checkpoints and restores them."""
