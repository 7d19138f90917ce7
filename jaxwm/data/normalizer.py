"""The published per-dimension normaliser, which maps the training range to [-1, 1]."""

from typing import Any, NamedTuple

import numpy as np

MIN_RANGE = 0.01


class Normalizer(NamedTuple):
    """Works on NumPy and JAX arrays alike."""

    offset: Any  # [D]
    scale: Any  # [D]

    @classmethod
    def fit(cls, values: np.ndarray) -> "Normalizer":
        """Fit to rows [N, D]."""
        low, high = values.min(axis=0).astype(np.float64), values.max(axis=0).astype(np.float64)
        offset, scale = (low + high) / 2, np.maximum(high - low, MIN_RANGE) / 2
        return cls(offset.astype(np.float32), scale.astype(np.float32))

    def beside(self, other: "Normalizer") -> "Normalizer":
        """For rows that hold our columns and then `other`'s."""
        return Normalizer(*map(np.concatenate, zip(self, other, strict=True)))

    def normalize(self, raw: Any) -> Any:
        return (raw - self.offset) / self.scale

    def denormalize(self, normalized: Any) -> Any:
        return normalized * self.scale + self.offset
