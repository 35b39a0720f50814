"""Turns a model into a structural schema, the subset of OpenAPI that a CRD may use."""

from pydantic import BaseModel

from unpin.api.model import MUST_BE, Json

KEEP_UNKNOWN = "x-kubernetes-preserve-unknown-fields"
RULES = "x-kubernetes-validations"

_UNCHANGED = {
    *("type", "format", "enum", "pattern", "required", KEEP_UNKNOWN),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "maxProperties"),
}


def structural(model: type[BaseModel]) -> Json:
    """The schema of a resource. The API server owns `metadata`, and the operator writes `status` whole."""
    source = model.model_json_schema(by_alias=True)
    definitions = source.pop("$defs")
    fields = source["properties"]
    return {
        "description": _one_line(source["description"]),
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"description": "The version of this schema.", "type": "string"},
            "kind": {"description": "The kind of this resource.", "type": "string"},
            "metadata": {"type": "object"},
            "spec": _convert(fields["spec"], definitions, in_spec=True),
            "status": _convert(fields["status"], definitions, in_spec=False),
        },
    }


def rule(holds: str, message: str, field: str = "", *, naming: str = "") -> Json:
    """A CEL rule. With `naming`, an expression, its value fills the `%s` in the message."""
    result = {"rule": holds, "message": message.replace(" %s", "") if naming else message}
    if naming:
        result["messageExpression"] = f'"{message}".format([{naming}])'
    if field:
        result["fieldPath"] = f".{field}"
    return result


def _convert(node: Json, definitions: Json, *, in_spec: bool) -> Json:
    result: Json = {}
    node = _inline(node, definitions)
    for key, value in node.items():
        match key:
            case _ if key in _UNCHANGED:
                result[key] = value
            case _ if key in ("title", MUST_BE):
                pass
            case "description":
                result = {key: _one_line(value), **result}
            case "default":
                if in_spec and value is not None:
                    result[key] = _without_nulls(value)
            case "const":
                result["enum"] = [value]
            case "exclusiveMinimum" | "exclusiveMaximum":
                result |= {key: True, key.removeprefix("exclusive").lower(): value}
            case "additionalProperties" if value is True:
                result[KEEP_UNKNOWN] = True
            case "items" | "additionalProperties":
                result[key] = _convert(value, definitions, in_spec=in_spec)
            case "properties":
                result[key] = {
                    name: _convert(field, definitions, in_spec=in_spec) for name, field in value.items()
                }
            case _:
                raise ValueError(f"a CRD cannot express {key} in {node}")
    if result.get("type") == "integer":
        result["format"] = "int64"
    if in_spec and MUST_BE in node:  # a pattern's refusal would show only the pattern
        result[RULES] = [rule(f"self.matches(r'{result.pop('pattern')}')", f"must be {node[MUST_BE]}")]
    return result


def _inline(node: Json, definitions: Json) -> Json:
    """Resolve references, and turn `X | None` into X: Kubernetes leaves out what is absent."""
    rest = dict(node)
    if "$ref" in rest:
        target = definitions[rest.pop("$ref").rpartition("/")[2]]
        return _inline(target, definitions) | rest
    choices = [choice for choice in rest.get("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) == 1:
        del rest["anyOf"]
        return _inline(choices[0], definitions) | rest
    return rest


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return value


def _one_line(text: str) -> str:
    return " ".join(text.split())
