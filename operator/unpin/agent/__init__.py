"""The privileged part of unpin, one per node. It runs actors and keeps their snapshots.

`main.py` is the process, and `service.py` puts its parts together. Each folder is one thing that the agent
does. `pyproject.toml` lists the order in which they may import each other.
"""
