"""Linear changes of a network's inputs and outputs that make it easier to train."""

from typing import Any, NamedTuple

import numpy as np

from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema

# Floors in normalised units, so that constant and near-constant columns are not blown up.
MIN_DEVIATION = 0.02
MIN_STEP_DEVIATION = 1e-4


class Conditioning(NamedTuple):
    """The trained network sees `row @ matrix + shift`, and its output is multiplied by `gain`."""

    matrix: Any  # [S + A, F]
    shift: Any  # [F]
    gain: Any  # [S]

    @classmethod
    def identity(cls, state_size: int, action_size: int) -> "Conditioning":
        matrix = np.eye(state_size + action_size, dtype=np.float32)
        return cls(matrix, np.zeros_like(matrix[0]), np.ones(state_size, np.float32))


def fit_conditioning(
    rows: np.ndarray, steps: np.ndarray, schema: Schema, state_normalizer: Normalizer
) -> Conditioning:
    """Standardise normalised `rows` [N, S + A] and `steps` [N, S]; add the schema's offsets.

    NaN marks a column that a row's environment lacks.
    """
    mean = np.nanmean(rows, 0, np.float64)
    deviation = np.maximum(np.nanstd(rows, 0, np.float64), MIN_DEVIATION)
    matrices, shifts = [np.diag(1 / deviation)], [-mean / deviation]
    to_raw = np.eye(rows.shape[1], steps.shape[1]) * state_normalizer.scale
    for offset in schema.offsets:
        of, origin = schema.columns(offset.of), schema.columns(offset.origin)
        centres = state_normalizer.offset[of] - state_normalizer.offset[origin]
        matrices.append((to_raw[:, of] - to_raw[:, origin]) / offset.scale)
        shifts.append(centres / offset.scale)
    gain = np.maximum(np.sqrt(np.nanmean(np.square(steps), 0, np.float64)), MIN_STEP_DEVIATION)
    parts = np.concatenate(matrices, axis=1), np.concatenate(shifts), gain
    return Conditioning(*(part.astype(np.float32) for part in parts))
