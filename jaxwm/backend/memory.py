"""Arrays that CPU devices can use where they lie. Any other is copied once per device."""

import math
from collections.abc import Sequence

import numpy as np

_ALIGNMENT = 64


def shareable(shape: tuple[int, ...]) -> np.ndarray:
    """An empty float32 array."""
    size = 4 * math.prod(shape)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    first = -memory.ctypes.data % _ALIGNMENT
    return memory[first : first + size].view(np.float32).reshape(shape)


def shareable_copy(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The rows of all `parts`, one after another."""
    return np.concatenate(parts, out=shareable((sum(map(len, parts)), parts[0].shape[1])))
