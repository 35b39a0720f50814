"""Benchmarks. Each module is run as `python -m benchmarks.NAME`, and all of them by `make bench`.

hack/bench finds a module by its `if __name__ == "__main__"` line, and brings the cluster up for one that has
the line `NEEDS_CLUSTER = True`.
"""
