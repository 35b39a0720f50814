"""The certificates of the operator and the agents, and the install key."""

from unpin.pki.renewal import renew
from unpin.pki.secrets import AGENT_SECRET, AUTHORITY_SECRET
from unpin.pki.tls import operator_context

__all__ = ["AGENT_SECRET", "AUTHORITY_SECRET", "operator_context", "renew"]
