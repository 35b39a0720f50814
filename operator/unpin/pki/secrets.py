"""The two Secrets and their keys. Agents may read only their own."""

AUTHORITY_SECRET = "unpin-authority"
AGENT_SECRET = "unpin-agent"

# In both.
TRUSTED = "ca.crt"
CERTIFICATE = "tls.crt"
KEY = "tls.key"
INSTALL_KEY = "install.key"

# In the authority's only: the CA that signs, and during a roll the one that will.
ISSUER_CERTIFICATE = "issuer.crt"
ISSUER_KEY = "issuer.key"
SUCCESSOR_CERTIFICATE = "successor.crt"
SUCCESSOR_KEY = "successor.key"
