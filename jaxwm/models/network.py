"""A plain network of linear layers and SiLU, whose shape is read off its parameters."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from jaxwm.errors import check_counts
from jaxwm.models.layers import MAX_WIDTH, dense, silu

MAX_LAYERS = 16
Params = dict[str, dict[str, Any]]  # "layer0", ... -> "kernel" [in, out] and "bias" [out]


@dataclass(frozen=True)
class MlpSizes:
    """The widths of 1 to 16 hidden layers. Other values raise `InputError`."""

    hidden: tuple[int, ...] = (256, 256, 256)

    def __post_init__(self) -> None:
        check_counts("a network", MAX_LAYERS, layers=len(self.hidden))
        for width in self.hidden:
            check_counts("a network", MAX_WIDTH, width=width)


class Network(nn.Module):
    widths: tuple[int, ...]  # of each layer's output

    @nn.compact
    def __call__(self, rows: jax.Array) -> jax.Array:
        for index, width in enumerate(self.widths):
            rows = dense(width, f"layer{index}")(silu(rows) if index else rows)
        return rows


def apply_network(params: Params, rows: jax.Array) -> jax.Array:
    network = Network(tuple(len(layer["bias"]) for layer in layers_of(params)))
    result: Any = network.apply({"params": params}, rows)
    return result


def layers_of(params: Params) -> list[dict[str, Any]]:
    return [params[f"layer{index}"] for index in range(len(params))]


def hidden_layers(params: Params) -> list[str]:
    """The names of those that see neither the state nor its change."""
    return [f"layer{index}" for index in range(1, len(params) - 1)]


def params_of(layers: list[dict[str, Any]]) -> Params:
    return {f"layer{index}": layer for index, layer in enumerate(layers)}


def init_params(seed: int, inputs: int, outputs: int, hidden: tuple[int, ...]) -> Params:
    """Hidden layers start as `torch.nn.Linear` does; the output layer starts at zero."""
    generator = np.random.default_rng(seed)
    layers: list[dict[str, Any]] = []
    for fan_in, width in zip((inputs, *hidden), (*hidden, outputs), strict=True):
        bound = fan_in**-0.5 if len(layers) < len(hidden) else 0.0
        drawn = generator.uniform(-bound, bound, (fan_in + 1, width)).astype(np.float32)
        layers.append({"kernel": drawn[:-1], "bias": drawn[-1]})
    return params_of(layers)
