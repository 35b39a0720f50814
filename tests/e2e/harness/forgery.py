"""What a tenant can put in the place of unpin's own objects."""

# Unlike a bare `sleep`, it ends when its pod is deleted.
SCRIPT = "#!/bin/sh\ntrap 'exit 0' TERM\nsleep inf &\nwait\n"


def forged_worker(worker, name):
    """A pod with all of a worker's labels, annotations, owners and spec."""
    marks = {key: worker["metadata"].get(key) for key in ("labels", "annotations", "ownerReferences")}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": marks | {"name": name}, "spec": worker["spec"]}


def idle_config_map(worker):
    """The name of the ConfigMap that holds a worker's PID 1."""
    names = [volume.get("configMap", {}).get("name", "") for volume in worker["spec"]["volumes"]]
    [name] = [name for name in names if name.startswith("unpin-idle")]
    return name


def replace_idle_program(tenant, name, immutable=False):
    """Put a script in its place. The ConfigMap cannot be edited, so it is deleted and made again."""
    tenant.api.delete("configmaps", name, tenant.name)
    manifest = {"metadata": {"name": name}, "data": {"unpin-idle": SCRIPT}, "immutable": immutable}
    tenant.api.create("configmaps", manifest, tenant.name)
