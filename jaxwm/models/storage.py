"""Any model as plain settings and named arrays, for run folders and exports."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, get_type_hints

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from jaxwm.arrays import Array, Json, PyTree
from jaxwm.errors import InputError

Model = TypeVar("Model")


def settings_of(model: PyTree) -> Json:
    """The static fields, as JSON values."""
    return {
        name: adapter.dump_python(getattr(model, name), mode="json")
        for name, adapter in _static_fields(type(model)).items()
    }


def arrays_of(model: PyTree) -> dict[str, Array]:
    """The leaves in their pytree order, under names such as "params.layer0.kernel"."""
    leaves = jax.tree.leaves_with_path(model)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def rebuild(family: type[Model], settings: Json, arrays: Mapping[str, Array]) -> Model:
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


@dataclasses.dataclass(frozen=True)
class ExportFormat(Generic[Model]):
    """How a model's arrays are named in a PyTorch file. Its torch twin has the same label."""

    label: str  # the file's `checkpoint_format`
    model: type[Model]
    # The start of an array's name, and the start of its tensor's.
    prefixes: tuple[tuple[str, str], ...] = (("params.", "network."),)
    config: Callable[[Model], Json] = lambda model: {}  # for the twin, beside the static fields
    fits: Callable[[Model], bool] = lambda model: True
    published: bool = False  # then the tensors are all that is read, and any config is kept

    def tensors(self, model: Model) -> dict[str, np.ndarray]:
        """Float32 copies, with each `kernel` turned into `torch.nn.Linear`'s `weight`."""
        tensors = {}
        for name, array in arrays_of(model).items():
            if name.endswith(".kernel"):
                name, array = name.removesuffix("kernel") + "weight", np.swapaxes(array, -1, -2)
            tensors[_renamed(name, self.prefixes)] = np.array(array, np.float32, order="C")
        return tensors

    def read(self, tensors: Mapping[str, np.ndarray], config: Json) -> Model:
        """The inverse of `tensors`."""
        arrays, backwards = {}, tuple((new, old) for old, new in self.prefixes)
        for name, array in tensors.items():
            if name.endswith(".weight"):
                name, array = name.removesuffix("weight") + "kernel", np.swapaxes(array, -1, -2)
            arrays[_renamed(name, backwards)] = array
        return rebuild(self.model, config, arrays)


def _renamed(name: str, prefixes: tuple[tuple[str, str], ...]) -> str:
    renamed = (new + name.removeprefix(old) for old, new in prefixes if name.startswith(old))
    return next(renamed, name)


def _static_fields(family: Any) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(family) if field.metadata.get("static")]
    if not names:
        return {}
    import pydantic  # slow to import, and an MLP does without

    return {name: pydantic.TypeAdapter(get_type_hints(family)[name]) for name in names}
