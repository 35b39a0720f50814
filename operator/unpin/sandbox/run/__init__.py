"""Launches, freezes and ends a run, and runs commands in it. A run is one stay of an actor in one worker."""
