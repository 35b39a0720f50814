"""Finds out which fields a pod template can have."""

import re

from kubernetes_asyncio.client import models

from unpin.api.model import Json
from unpin.api.pod_fields import PLAIN, PodFields, of_a_template
from unpin.kube.client import Kube

_MODEL = re.compile(r"(?:list\[)?(?:Core)?V1([A-Z]\w+)]?")


async def of_the_cluster(kube: Kube) -> PodFields:
    """Those that this API server knows."""
    schemas = await kube.core_schemas()
    return of_a_template(
        {
            name.rpartition(".")[2]: {
                field: _referenced(about) for field, about in schema.get("properties", {}).items()
            }
            for name, schema in schemas.items()
        }
    )


def _referenced(schema: Json) -> str:
    schema = schema.get("items", schema)
    return str(schema.get("allOf", [schema])[0].get("$ref", PLAIN)).rpartition(".")[2]


def of_the_library() -> PodFields:
    """Those of the newest Kubernetes that the client library knows."""
    # Where two API groups have a type of one name, the core's comes with a prefix, and wins.
    names = sorted(filter(_MODEL.fullmatch, dir(models)), key=lambda name: name.startswith("Core"))
    classes = {_type_of(name): getattr(models, name) for name in names}
    return of_a_template(
        {
            name: {
                model.attribute_map[field]: _type_of(type_) for field, type_ in model.openapi_types.items()
            }
            for name, model in classes.items()
        }
    )


def _type_of(annotation: str) -> str:
    match = _MODEL.fullmatch(annotation)
    return match[1] if match else PLAIN
