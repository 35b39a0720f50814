"""Halves the memory of models that are kept by the ten thousand."""

from functools import lru_cache

from unpin.api.model import Model


@lru_cache(maxsize=4096)
def _shared_text(text: str) -> str:
    """Unlike sys.intern, this lets go of a text that does not come again."""
    return text


@lru_cache(maxsize=1024)
def _shared_names(names: frozenset[str]) -> set[str]:
    return set(names)


def compact(model: Model) -> None:
    """Share equal texts and pydantic's sets of given fields, which are larger than the fields. Values stay equal."""
    object.__setattr__(model, "__pydantic_fields_set__", _shared_names(frozenset(model.model_fields_set)))
    fields = model.__dict__
    for name, value in fields.items():
        kind = type(value)
        if kind is str:
            fields[name] = _shared_text(value)
        elif kind is tuple:
            for item in value:
                if Model in type(item).__mro__:
                    compact(item)
        elif Model in kind.__mro__:  # isinstance is slow with pydantic's metaclass
            compact(value)
