"""Pausing an actor on a full disk, by way of the node's memory and a peer."""
