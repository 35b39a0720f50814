"""Measures an actor's files and memory."""
