"""Any model as plain settings and named arrays, for run folders and exports."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar, get_type_hints

import jax
from flax.traverse_util import unflatten_dict

from jaxwm.errors import InputError

Model = TypeVar("Model")


def settings_of(model: Any) -> dict[str, Any]:
    """The static fields, as JSON values."""
    return {
        name: adapter.dump_python(getattr(model, name), mode="json")
        for name, adapter in _static_fields(type(model)).items()
    }


def arrays_of(model: Any) -> dict[str, Any]:
    """The leaves in their pytree order, under names such as "params.layer0.kernel"."""
    leaves = jax.tree.leaves_with_path(model)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def rebuild(family: type[Model], settings: Mapping[str, Any], arrays: Mapping[str, Any]) -> Model:
    """The inverse of `settings_of` and `arrays_of`."""
    types, fields = get_type_hints(family), unflatten_dict(dict(arrays), sep=".")
    try:
        for name, value in fields.items():
            if hasattr(types[name], "_fields"):
                fields[name] = types[name](**value)
        for name, adapter in _static_fields(family).items():
            fields[name] = adapter.validate_python(settings[name])
        return family(**fields)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"its settings do not describe a {family.__name__}") from None


def _static_fields(family: Any) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(family) if field.metadata.get("static")]
    if not names:
        return {}
    import pydantic  # slow to import, and an MLP does without

    return {name: pydantic.TypeAdapter(get_type_hints(family)[name]) for name in names}
