"""Finds a worker's container, and reads and checks what an actor gets from it."""
