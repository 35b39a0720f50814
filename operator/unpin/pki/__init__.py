"""Makes and renews the install key, and the certificates of the operator, the agents and the gateway."""

from unpin.pki.renewal import renew
from unpin.pki.secrets import AGENT_SECRET, AUTHORITY_SECRET, GATEWAY_SECRET, SECRETS
from unpin.pki.tls import operator_context

__all__ = ["AGENT_SECRET", "AUTHORITY_SECRET", "GATEWAY_SECRET", "SECRETS", "operator_context", "renew"]
