"""Copies between agents: page deltas over mutual TLS. See docs/formats.md."""

from unpin.transfer.client import fetch
from unpin.transfer.meter import Counted, Meter
from unpin.transfer.server import TransferServer
from unpin.transfer.wire import SERVER_NAME, Throttle, TransferError

__all__ = ["SERVER_NAME", "Counted", "Meter", "Throttle", "TransferError", "TransferServer", "fetch"]
