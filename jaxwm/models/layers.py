"""Pieces that the model families share."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxwm.arrays import PyTree
from jaxwm.backend.products import product

MAX_WIDTH = 8192  # of any layer
OUTPUT = "output"  # a layer whose name ends so starts at zero


def is_hidden(layer: str) -> bool:
    """Whether a layer of this name may use bfloat16. States themselves need every bit."""
    return not layer.endswith(("input", OUTPUT))


def narrowed(tree: PyTree, chosen: Callable[[str], bool]) -> PyTree:
    """`tree` with the kernel of each `chosen` layer, by name, in bfloat16."""

    def cast(path: tuple[object, ...], leaf: jax.Array) -> jax.Array:
        *_, layer, name = ("", *(str(getattr(key, "key", "")) for key in path))
        return leaf.astype(jnp.bfloat16) if name == "kernel" and chosen(layer) else leaf

    return jax.tree.map_with_path(cast, tree)


def dense(width: int, name: str | None = None) -> nn.Dense:
    """A linear layer through `product`. Its real first weights come from `draw_params`."""
    return nn.Dense(
        width,
        kernel_init=nn.initializers.zeros,
        dot_general=product,
        promote_dtype=lambda *arrays, **_: list(arrays),
        name=name,
    )


def sigmoid(rows: jax.Array) -> jax.Array:
    return 0.5 + 0.5 * jnp.tanh(0.5 * rows)  # its cheapest form


@jax.custom_jvp
def silu(rows: jax.Array) -> jax.Array:
    return rows * sigmoid(rows)


@silu.defjvp
def _silu_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    # One stored slope, where autodiff would keep every intermediate value for the backward pass.
    gate = sigmoid(primals[0])
    value = primals[0] * gate
    return value, tangents[0] * (gate + value * (1 - gate))


def rms_norm(rows: jax.Array) -> jax.Array:
    return rows * jax.lax.rsqrt(jnp.square(rows).mean(axis=-1, keepdims=True) + 1e-6)


class GatedLayer(nn.Module):
    """SwiGLU, [..., D] -> [..., D]. Its products suit "moves only while it is held"."""

    hidden: int

    @nn.compact
    def __call__(self, rows: jax.Array) -> jax.Array:
        gated = silu(dense(self.hidden, "gate")(rows)) * dense(self.hidden, "up")(rows)
        return dense(rows.shape[-1], "down")(gated)


def draw_params(init: Callable[[jax.Array], Any], seed: int) -> dict[str, Any]:
    """Parameters of the shapes that `init(key)` gives; kernels start as `torch.nn.Linear`'s do.

    NumPy draws them, so that nothing has to be compiled.
    """
    generator, drawn = np.random.default_rng(seed), {}
    for path, leaf in flatten_dict(jax.eval_shape(init, jax.random.key(0))["params"]).items():
        random = path[-1] == "kernel" and not path[-2].endswith(OUTPUT)
        bound = leaf.shape[0] ** -0.5 if random else 0.0
        drawn[path] = generator.uniform(-bound, bound, leaf.shape).astype(np.float32)
    return unflatten_dict(drawn)
