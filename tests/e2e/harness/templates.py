"""Pod specs for pools."""

from pathlib import Path

PYTHON_IMAGE = "python:3.12-slim"
NODE_IMAGE = "node:20-slim"
STATIC_IMAGE = "unpin.local/static-counter:test"


def program(name):
    return (Path(__file__).parents[1] / "programs" / name).read_text()


def pod(image, *command, env=None):
    container = {
        "name": "actor",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": list(command),
        "env": [{"name": name, "value": str(value)} for name, value in (env or {}).items()],
        "ports": [{"containerPort": 8080}],
    }
    return {"containers": [container]}


def counter(*arguments, **env):
    """programs/counter.py. It ignores its arguments, which serve to find its process."""
    return pod(PYTHON_IMAGE, "python", "-c", program("counter.py"), *arguments, env=env)


def writer(mib, pages_a_second=0):
    env = {"BALLAST_MIB": mib, "PAGES_A_SECOND": pages_a_second}
    return pod(PYTHON_IMAGE, "python", "-c", program("writer.py"), env=env)


def restricted(spec):
    """The same, as Pod Security `restricted` wants it."""
    context = {
        "runAsNonRoot": True,
        "runAsUser": 1000,
        "runAsGroup": 1000,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    return spec | {"containers": [spec["containers"][0] | {"securityContext": context}]}


def with_memory_limit(spec, limit):
    return spec | {"containers": [spec["containers"][0] | {"resources": {"limits": {"memory": limit}}}]}


def with_config_map(spec, name, path):
    return spec | {
        "containers": [spec["containers"][0] | {"volumeMounts": [{"name": name, "mountPath": path}]}],
        "volumes": [{"name": name, "configMap": {"name": name}}],
    }
