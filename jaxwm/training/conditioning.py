"""Linear changes of variables that help training and fold exactly into the MLP's outer layers."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema
from jaxwm.models.mlp import MlpModel, Params, layers_of, params_of

# Floors in normalised units, so that constant and near-constant columns are not blown up.
MIN_DEVIATION = 0.02
MIN_STEP_DEVIATION = 1e-4


class Conditioning(NamedTuple):
    """The trained network sees `row @ matrix + shift`, and its output is multiplied by `gain`."""

    matrix: Any  # [S + A, F]
    shift: Any  # [F]
    gain: Any  # [S]


def fit_conditioning(
    rows: np.ndarray, steps: np.ndarray, schema: Schema, state_normalizer: Normalizer
) -> Conditioning:
    """Standardise normalised `rows` [N, S + A] and `steps` [N, S]; add the schema's offsets."""
    mean = rows.mean(0, dtype=np.float64)
    deviation = np.maximum(rows.std(0, dtype=np.float64), MIN_DEVIATION)
    matrices, shifts = [np.diag(1 / deviation)], [-mean / deviation]
    to_raw = np.eye(rows.shape[1], steps.shape[1]) * state_normalizer.scale
    for offset in schema.offsets:
        of, origin = schema.columns(offset.of), schema.columns(offset.origin)
        centres = state_normalizer.offset[of] - state_normalizer.offset[origin]
        matrices.append((to_raw[:, of] - to_raw[:, origin]) / offset.scale)
        shifts.append(centres / offset.scale)
    gain = np.maximum(np.sqrt(np.square(steps).mean(0, dtype=np.float64)), MIN_STEP_DEVIATION)
    parts = np.concatenate(matrices, axis=1), np.concatenate(shifts), gain
    return Conditioning(*(part.astype(np.float32) for part in parts))


def fold(params: Params, conditioning: Conditioning | None) -> Params:
    """The plain network that computes what `params` computes under `conditioning`."""
    if conditioning is None:
        return params
    first, *middle, last = layers_of(params)
    first = {
        "kernel": jnp.dot(conditioning.matrix, first["kernel"], precision="highest"),
        "bias": first["bias"] + jnp.dot(conditioning.shift, first["kernel"], precision="highest"),
    }
    last = {name: value * conditioning.gain for name, value in last.items()}
    return params_of([first, *middle, last])


def unfold(params: Params, conditioning: Conditioning | None) -> Params:
    """The smallest parameters that `fold` turns into `params`."""
    if conditioning is None:
        return params
    inverse = np.linalg.pinv(conditioning.matrix.astype(np.float64))
    return fold(params, Conditioning(inverse, -conditioning.shift @ inverse, 1 / conditioning.gain))


def renormalize(model: MlpModel, state: Normalizer, action: Normalizer) -> Params:
    """Parameters that predict as `model` does, but under other normalisers."""
    old, new = model.state_normalizer.beside(model.action_normalizer), state.beside(action)
    gain = model.state_normalizer.scale / state.scale
    change = Conditioning(np.diag(new.scale / old.scale), old.normalize(new.offset), gain)
    return fold(model.params, change)
