"""The node's copies of snapshots: making, fetching, uploading and deleting them."""
