"""Conditioning is linear, so it folds exactly into the MLP's outer layers."""

import jax.numpy as jnp
import numpy as np

from jaxwm.data.conditioning import Conditioning
from jaxwm.data.normalizer import Normalizer
from jaxwm.families.mlp.model import MlpModel
from jaxwm.models.network import Params, layers_of, params_of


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
