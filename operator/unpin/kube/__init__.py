"""The Kubernetes API, as plain JSON."""
