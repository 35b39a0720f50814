"""Objects as the API server would show them."""

from tests.e2e.harness.kube import Object


def thing(name, spec=None, true=(), metadata=None, **status):
    conditions = [{"type": each, "status": "True", "observedGeneration": 1} for each in true]
    metadata = {"name": name, "uid": f"uid-of-{name}", "generation": 1} | (metadata or {})
    return Object(metadata=metadata, spec=spec or {}, status=status | {"conditions": conditions})
