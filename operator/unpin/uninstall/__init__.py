"""Removes unpin from a cluster."""
