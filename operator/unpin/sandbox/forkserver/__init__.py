"""Runs each operation in a single-threaded process of its own."""
