"""Snapshots in S3, GCS or Azure. See docs/object-store.md.

Nothing is imported here, so that the operator can use `access` without loading the data path.
"""
