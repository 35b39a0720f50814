"""Calls the Kubernetes API through kubernetes-asyncio, with objects as plain JSON."""
