"""The registry that every handler is added to. It is unpin's own, so it has none of Kopf's default logins."""

import kopf

REGISTRY = kopf.OperatorRegistry()
