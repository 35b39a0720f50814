"""HTTP/1.1 and HTTP/1.0, with WebSockets and other upgrades."""
