"""The schema of a pool's pod template, and the templates that are refused.

It lists only the fields that unpin reads or restricts. Any other is kept, and the API server judges it
when a worker is created. `policies` warns of one that a pod does not have.
"""

from unpin.api import names
from unpin.api.crds.schema import KEEP_UNKNOWN, RULES, rule
from unpin.api.model import Json

# The API server admits a rule only if its worst case is cheap, so what a rule walks has a limit.
MAX_CONTAINERS = 64
MAX_VOLUMES = 200
MAX_LABELS = 1000
MAX_GRACE_SECONDS = 3600

RESERVED_NAME = "unpin"  # of the volume that brings the idle program into a worker
READ_ONLY_SOURCES = ("configMap", "secret", "downwardAPI", "projected", "image")
PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
SHARED_NAMESPACES = ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace")
SANDBOXED_RUNTIMES = (
    "gvisor|runsc|firecracker|kuasar|sandbox|wasm|hyperv"
    "|(^|[-.])(kata(containers)?|runv|krun|urunc|clh|qemu)([-.0-9]|$)"
)

_ACTOR = "self.containers[0]"
_MOUNTS = f"{_ACTOR}.volumeMounts"
_READ_ONLY_SOURCE = " || ".join(f"has(v.{source})" for source in READ_ONLY_SOURCES)
_WRITABLE = (
    f"!(has(m.readOnly) && m.readOnly) && self.volumes.exists(v, v.name == m.name && !({_READ_ONLY_SOURCE}))"
)
_RESERVED_PATH = f"^([.]{{0,2}}/)*{names.WORKER_IDLE_DIR.lstrip('/').replace('.', '[.]')}(/|$)"


def _actor_rule(holds: str, message: str, *, naming: str = "") -> Json:
    return rule(
        f"size(self.containers) == 0 || {holds}", f"containers[0].{message}", "containers", naming=naming
    )


POD_RULES = (
    _actor_rule(
        f"has({_ACTOR}.image) && {_ACTOR}.image != ''",
        "image is required: the first container describes the actor",
    ),
    _actor_rule(
        f"has({_ACTOR}.command) && size({_ACTOR}.command) > 0 && {_ACTOR}.command[0] != ''",
        "command is required: unpin starts the actor itself, and does not read the image's entrypoint",
    ),
    *(
        _actor_rule(
            f"!has({_ACTOR}.lifecycle) || !has({_ACTOR}.lifecycle.{hook})",
            f"lifecycle.{hook} is not supported: it would act on the worker, not on the actor",
        )
        for hook in ("postStart", "preStop", "stopSignal")
    ),
    *(
        _actor_rule(
            f"!has({_ACTOR}.{probe}) || !has({_ACTOR}.{probe}.grpc)",
            f"{probe}.grpc is not supported: use httpGet, tcpSocket or exec",
        )
        for probe in PROBES
    ),
    _actor_rule(
        f"!has({_ACTOR}.volumeDevices) || size({_ACTOR}.volumeDevices) == 0",
        "volumeDevices is not supported: a device's content could not follow the actor to another worker",
    ),
    _actor_rule(
        f"!has({_MOUNTS}) || !has(self.volumes) || !{_MOUNTS}.exists(m, {_WRITABLE})",
        "volumeMounts: the volume %s is writable, and its content could not follow the actor to another"
        " worker. Remove the mount, or set readOnly: true. The actor's own file system travels with it,"
        " so it needs no volume to write to",
        naming=f"{_MOUNTS}.filter(m, {_WRITABLE})[0].name",
    ),
    _actor_rule(
        f"!has({_MOUNTS}) || !{_MOUNTS}.exists(m, m.mountPath.matches('{_RESERVED_PATH}'))",
        f"volumeMounts: the mountPath {names.WORKER_IDLE_DIR} is reserved for unpin",
    ),
    *(
        rule(
            f"!has(self.{field}) || !self.{field}",
            f"{field} is not supported: an actor can move only with namespaces of its own",
            field,
        )
        for field in SHARED_NAMESPACES
    ),
    rule(
        "!has(self.hostUsers) || self.hostUsers",
        "hostUsers: false is not supported: an actor cannot join its worker's user namespace",
        "hostUsers",
    ),
    rule(
        f"!has(self.runtimeClassName) || !self.runtimeClassName.matches('{SANDBOXED_RUNTIMES}')",
        "a sandboxed runtime class is not supported: its processes cannot be checkpointed from the node",
        "runtimeClassName",
    ),
    rule(
        "!has(self.restartPolicy) || self.restartPolicy in ['', 'Always']",
        "restartPolicy must be Always: a worker outlives its actors",
        "restartPolicy",
    ),
    rule(
        "!has(self.activeDeadlineSeconds)",
        "activeDeadlineSeconds is not supported: it would end a worker with its actors unsaved",
        "activeDeadlineSeconds",
    ),
)


def _object(description: str, properties: Json | None = None, **more: object) -> Json:
    fields = {"properties": properties} if properties else {}
    return {"description": description, "type": "object", KEEP_UNKNOWN: True, **fields, **more}


def _list(description: str, items: Json, **more: object) -> Json:
    return {"description": description, "type": "array", "items": items, **more}


def _scalar(type_: str, description: str, **more: object) -> Json:
    return {"description": description, "type": type_, **more}


def _strings_by_key(description: str, key_rule: Json) -> Json:
    return {
        "description": description,
        "type": "object",
        "additionalProperties": {"type": "string"},
        "maxProperties": MAX_LABELS,
        RULES: [key_rule],
    }


def _name(description: str) -> Json:
    reserved = rule(f"self != '{RESERVED_NAME}'", f"the name {RESERVED_NAME} is reserved for unpin")
    return _scalar("string", description, minLength=1, maxLength=63) | {RULES: [reserved]}


def _container() -> Json:
    mount = {
        "name": _name("The volume."),
        "mountPath": _scalar("string", "Where it appears.", maxLength=4096),
        "readOnly": _scalar("boolean", "Whether writing is prevented."),
    }
    port = {"containerPort": _scalar("integer", "The port's number.", minimum=1, maximum=65535)}
    variable = {"name": _scalar("string", "Its name."), "value": _scalar("string", "Its value.")}
    lifecycle = {
        "postStart": _object("Refused in the first container."),
        "preStop": _object("Refused in the first container."),
        "stopSignal": _scalar("string", "Refused in the first container."),
    }
    fields = {
        "name": _name("The container's name."),
        "image": _scalar("string", "Any image, unmodified."),
        "command": _list("The program to run. The first container needs it.", {"type": "string"}),
        "args": _list("Its arguments.", {"type": "string"}),
        "env": _list("Environment variables.", _object("A variable.", variable, required=["name"])),
        "ports": _list(
            "The first container's first port is the actor's address.",
            _object("A port.", port, required=["containerPort"]),
        ),
        "volumeMounts": _list(
            f"In the first container, each is readOnly or of one of: {', '.join(READ_ONLY_SOURCES)}.",
            _object("A mount.", mount, required=["name", "mountPath"]),
            maxItems=MAX_VOLUMES,
        ),
        "volumeDevices": _list("Refused in the first container.", _object("A block device.")),
        "lifecycle": _object("Lifecycle hooks.", lifecycle),
        **{
            probe: _object(
                "In the first container, it probes the actor and not the worker.",
                {"grpc": _object("Refused in the first container.")},
            )
            for probe in PROBES
        },
    }
    return _object("A container, as in any pod.", fields, required=["name"])


def _pod() -> Json:
    volume = {"name": _name("The volume's name.")} | {
        source: _object("A source that is always read-only.") for source in READ_ONLY_SOURCES
    }
    fields = {
        "containers": _list(
            "The first describes the actor. Any others are sidecars, which stay with the worker.",
            _container(),
            minItems=1,
            maxItems=MAX_CONTAINERS,
        ),
        "initContainers": _list("They run when a worker starts.", _container(), maxItems=MAX_CONTAINERS),
        "volumes": _list(
            "They stay with the worker. The actor's own file system travels with it.",
            _object("A volume, as in any pod.", volume, required=["name"]),
            maxItems=MAX_VOLUMES,
        ),
        "terminationGracePeriodSeconds": _scalar(
            "integer",
            "How long an evicted worker has to save its actors. The default is 600.",
            format="int64",
            minimum=1,
            maximum=MAX_GRACE_SECONDS,
        ),
        "restartPolicy": _scalar("string", "Only Always is allowed.", maxLength=63),
        "runtimeClassName": _scalar("string", "Sandboxed runtimes are refused.", maxLength=253),
        "hostUsers": _scalar("boolean", "Refused if false."),
        "activeDeadlineSeconds": _scalar("integer", "Refused.", format="int64"),
        **{field: _scalar("boolean", "Refused if true.") for field in SHARED_NAMESPACES},
    }
    pod = _object("The workers' pod spec. See `kubectl explain pod.spec`.", fields, required=["containers"])
    return pod | {RULES: list(POD_RULES)}


def template_schema() -> Json:
    metadata = {
        "labels": _strings_by_key(
            "Labels for the workers.",
            rule(
                f"self.all(key, !key.startsWith('{names.GROUP}/'))",
                f"labels that begin with {names.GROUP}/ are reserved for unpin",
            ),
        ),
        "annotations": _strings_by_key(
            "Annotations for the workers.",
            rule(
                f"!('{names.DRAIN_ANNOTATION}' in self)",
                f"{names.DRAIN_ANNOTATION} would drain every new worker: set it on one worker's pod",
            ),
        ),
    }
    return {
        "required": ["spec"],
        "properties": {"metadata": _object("The workers' metadata.", metadata), "spec": _pod()},
    }
