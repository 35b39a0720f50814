"""A mypy plugin that checks `Model.but(field=value)` against the model's fields, by name and by type."""

from collections.abc import Callable

from mypy.nodes import ARG_NAMED_OPT, Var
from mypy.plugin import MethodSigContext, Plugin
from mypy.types import CallableType, Instance, TypeVarType


class ButPlugin(Plugin):
    def get_method_signature_hook(self, fullname: str) -> Callable[[MethodSigContext], CallableType] | None:
        return _with_fields_as_keywords if fullname.endswith(".but") else None


def _with_fields_as_keywords(context: MethodSigContext) -> CallableType:
    model = context.type.upper_bound if isinstance(context.type, TypeVarType) else context.type
    assert isinstance(model, Instance)
    fields = {
        name: symbol.node.type
        for base in reversed(model.type.mro)
        if base.has_base("unpin.api.model.Model")
        for name, symbol in base.names.items()
        if isinstance(symbol.node, Var) and symbol.node.type and not name.startswith(("_", "model_"))
    }
    return context.default_signature.copy_modified(
        arg_names=list(fields), arg_types=list(fields.values()), arg_kinds=[ARG_NAMED_OPT] * len(fields)
    )


def plugin(_version: str) -> type[Plugin]:
    return ButPlugin
