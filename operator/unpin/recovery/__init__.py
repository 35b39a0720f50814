"""`unpin recover` rebuilds paused actors from signed manifests. See docs/object-store.md."""
