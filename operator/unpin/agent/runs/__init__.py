"""Starting, watching, pausing and recovering actors. Begin with `supervisor.py`."""
