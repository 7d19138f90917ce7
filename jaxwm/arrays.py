"""Types for code that works on NumPy and JAX arrays alike. It does not import JAX itself."""

from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import jax

Array: TypeAlias = "np.ndarray | jax.Array"
PyTree: TypeAlias = Any  # nested tuples, dicts and registered dataclasses of arrays
Json: TypeAlias = dict[str, Any]  # plain values, as `json.loads` gives them


def namespace(*arrays: Array) -> ModuleType:
    """`jax.numpy` if any of the arrays is JAX's, and otherwise `numpy`."""
    others = (x.__array_namespace__() for x in arrays if not isinstance(x, np.ndarray | np.generic))
    return next(others, np)
