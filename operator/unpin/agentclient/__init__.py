"""Implements the operator's side of the agent protocol."""

from unpin.agentclient.client import AgentClient, AgentRefused, AgentUnreachable, Deposed

__all__ = ["AgentClient", "AgentRefused", "AgentUnreachable", "Deposed"]
