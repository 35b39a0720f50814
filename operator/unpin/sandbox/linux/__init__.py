"""Wraps what Linux offers: system calls, processes, namespaces, cgroups, mounts and security labels."""
