"""Implements `kubectl unpin`, which acts with the caller's own credentials and rights."""
