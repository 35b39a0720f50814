"""The fixtures are those of tests/sandbox, and need what they need."""

from tests.sandbox.conftest import actor, engine, node_paths, paths, python_image, worker

__all__ = ["actor", "engine", "node_paths", "paths", "python_image", "worker"]
