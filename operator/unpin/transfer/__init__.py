"""Copies between agents: page deltas over mutual TLS. See docs/formats.md."""

from unpin.transfer.client import fetch
from unpin.transfer.server import TransferServer
from unpin.transfer.wire import SERVER_NAME, Throttle, TransferError

__all__ = ["SERVER_NAME", "Throttle", "TransferError", "TransferServer", "fetch"]
