"""The engine that runs actors inside worker containers and checkpoints them with CRIU."""

from unpin.sandbox.base import BaseEngine
from unpin.sandbox.criu.checkpointer import Criu
from unpin.sandbox.criu.program import CriuPaths, version


class CriuEngine(BaseEngine):
    """Implements `Engine` with CRIU."""

    def __init__(self, paths: CriuPaths | None = None) -> None:
        paths = paths or CriuPaths()
        super().__init__(paths, Criu(paths, version(paths)))
