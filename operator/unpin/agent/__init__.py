"""The privileged part, one per node: it runs actors and keeps their snapshots."""
