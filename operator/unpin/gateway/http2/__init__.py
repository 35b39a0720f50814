"""HTTP/2 without TLS, and so gRPC."""
