"""Names the Secrets and their keys. Agents and the gateway may read only their own."""

AUTHORITY_SECRET = "unpin-authority"
AGENT_SECRET = "unpin-agent"
GATEWAY_SECRET = "unpin-gateway"
SECRETS = (AUTHORITY_SECRET, AGENT_SECRET, GATEWAY_SECRET)

# In all.
TRUSTED = "ca.crt"
CERTIFICATE = "tls.crt"
KEY = "tls.key"

# Never in the gateway's.
INSTALL_KEY = "install.key"

# In the authority's only: the CA that signs, and during a roll the one that will.
ISSUER_CERTIFICATE = "issuer.crt"
ISSUER_KEY = "issuer.key"
SUCCESSOR_CERTIFICATE = "successor.crt"
SUCCESSOR_KEY = "successor.key"
