"""The gateway is an HTTP proxy that holds a request until its actor runs. See docs/gateway.md."""
