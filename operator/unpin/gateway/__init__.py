"""Wake on request: an HTTP proxy that holds a request until its actor runs. See docs/gateway.md."""
