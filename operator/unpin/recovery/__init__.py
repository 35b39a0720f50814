"""`unpin recover`: paused actors, rebuilt from signed manifests. See docs/object-store.md."""
