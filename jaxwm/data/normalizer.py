"""Per-column normalisers, which map the training range to [-1, 1]."""

from typing import Any, NamedTuple

import numpy as np

from jaxwm.data.schema import Geometry

MIN_RANGE = 0.01


class Normalizer(NamedTuple):
    """Works on NumPy and JAX arrays alike."""

    offset: Any  # [D]
    scale: Any  # [D]

    @classmethod
    def fit(cls, values: np.ndarray) -> "Normalizer":
        """The published one, for rows [N, D]. It takes no range for less than `MIN_RANGE`."""
        low, high = values.min(axis=0).astype(np.float64), values.max(axis=0).astype(np.float64)
        offset, scale = (low + high) / 2, np.maximum(high - low, MIN_RANGE) / 2
        return cls(offset.astype(np.float32), scale.astype(np.float32))

    @classmethod
    def unit_free(cls, values: np.ndarray, geometry: Geometry = Geometry()) -> "Normalizer":
        """One under which rows [N, D] are the same in any unit, and with either sign of q."""
        low, high = values.min(axis=0).astype(np.float64), values.max(axis=0).astype(np.float64)
        offset, scale = (low + high) / 2, (high - low) / 2
        # A constant, up to rounding, has no range to go by.
        constant = scale <= 2 * np.finfo(values.dtype).eps * np.abs(offset) + 1e-30
        scale = np.where(constant, np.where(np.abs(offset) > 1e-30, np.abs(offset), 1), scale)
        for columns in geometry.quaternions:
            offset[list(columns)], scale[list(columns)] = 0, 1
        return cls(offset.astype(np.float32), scale.astype(np.float32))

    def beside(self, other: "Normalizer") -> "Normalizer":
        """For rows that hold our columns and then `other`'s."""
        return Normalizer(*map(np.concatenate, zip(self, other, strict=True)))

    def normalize(self, raw: Any) -> Any:
        return (raw - self.offset) / self.scale

    def denormalize(self, normalized: Any) -> Any:
        return normalized * self.scale + self.offset
