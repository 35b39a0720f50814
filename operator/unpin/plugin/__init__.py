"""`kubectl unpin`. It acts with the caller's own credentials and rights."""
