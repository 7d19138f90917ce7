"""The 96 transitions, and the models of the cart that are fitted to them or brought by users."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.cart.declared import COVERAGES, NOMINAL, TRANSITIONS, CartRecipe, Coverage, ModelName
from jaxwm.cart.world import World, as_floats
from jaxwm.errors import InputError
from jaxwm.models.base import Carry, Prediction, WorldModel, model_family

TERMS = ("a constant", "position", "speed", "force", "speed * |speed|")


class Transitions(NamedTuple):
    states: np.ndarray  # [N, 2]
    forces: np.ndarray  # [N]
    next_states: np.ndarray  # [N, 2]


def collect_transitions(coverage: Coverage, seed: int = 0) -> Transitions:
    """Independent transitions of the nominal world. No model ever sees another world."""
    drawn = np.random.default_rng(seed).uniform(-1, 1, (TRANSITIONS, 3)) * COVERAGES[coverage]
    return Transitions(drawn[:, :2], drawn[:, 2], NOMINAL.step(drawn[:, :2], drawn[:, 2]))


def _terms(x: Any, v: Any, force: Any) -> tuple[Any, ...]:
    return 1.0, x, v, force, v * abs(v)


@model_family
@dataclass(frozen=True, eq=False)
class RegressionModel(WorldModel):
    """The next state is a weighted sum of `TERMS`; an affine model gives the last no weight."""

    weights: Any  # [5, 2]
    sizes = (2, 1)

    def start(self, states: jax.Array, actions: jax.Array) -> Carry:
        return states[:, -1, 0], states[:, -1, 1]  # separate columns vectorise over the batch

    def step(self, carry: Carry, action: jax.Array, noise: jax.Array) -> tuple[Carry, Prediction]:
        terms = _terms(carry[0], carry[1], action[:, 0])
        x, v = (
            jnp.asarray(sum(term * self.weights[index, column] for index, term in enumerate(terms)))
            for column in (0, 1)
        )
        # Unlike a stack, this fuses with whoever takes the columns apart again.
        return (x, v), Prediction(jnp.where(np.array([True, False]), x[:, None], v[:, None]))


def fit_regression(data: Transitions, *, quadratic: bool = False) -> RegressionModel:
    """Least squares, or an error that names the term which the data leaves undetermined."""
    if not all(np.isfinite(part).all() for part in data):
        raise InputError("the transitions hold a number that is not finite")
    used = len(TERMS) if quadratic else len(TERMS) - 1
    columns = np.broadcast_arrays(*_terms(data.states[:, 0], data.states[:, 1], data.forces))
    design = np.stack(columns[:used], axis=1)
    for index in range(used):
        if (
            len(design) <= index
            or np.linalg.matrix_rank(design[:, : index + 1], rtol=1e-9) <= index
        ):
            raise InputError(
                f"these {len(design)} transitions cannot determine the fit: {TERMS[index]} does "
                "not vary independently of the other inputs; collect more widely"
            )
    weights = np.zeros((len(TERMS), 2))
    weights[:used] = np.linalg.lstsq(design, data.next_states)[0]
    return RegressionModel(weights)


def true_model(world: World) -> RegressionModel:
    """The world's equations multiplied out, for the ceiling. No real agent has them."""
    speed = np.array([0, 0, 1 - 0.1 * world.drag, 0.1 / world.mass, -0.06])
    return RegressionModel(np.stack([np.eye(5)[1] + 0.1 * speed, speed], axis=1))


def fit_mlp(data: Transitions, seed: int = 0) -> WorldModel:
    """The library's MLP. With only 96 transitions, all are trained on and none held out."""
    from jaxwm.data.dataset import Dataset
    from jaxwm.data.schema import Field, Schema
    from jaxwm.data.trajectories import Trajectories
    from jaxwm.runs.train import train
    from jaxwm.training.recipes import Phase, Recipe

    count = len(data.forces)
    states = np.stack([data.states, data.next_states], axis=1).reshape(-1, 2)
    actions = np.stack([data.forces, np.zeros(count)], axis=1).reshape(-1, 1)
    pairs = Trajectories(
        states.astype(np.float32), actions.astype(np.float32), 2 * np.arange(count + 1)
    )
    schema = Schema((Field("position", 1, "position"), Field("speed", 1)), action_size=1)
    phases = (Phase(1, count, 1.6e-2, epochs=600),)
    recipe = Recipe("cart", phases, ema_decay=0.9, products="float32", robust_knee=None)
    return train(Dataset("cart", "simulated", schema, pairs, pairs), recipe, seed=seed)


def fit_model(recipe: CartRecipe) -> WorldModel:
    return _fit(recipe.model, recipe.coverage, recipe.seed)


@functools.lru_cache(maxsize=16)
def _fit(name: ModelName, coverage: Coverage, seed: int) -> WorldModel:
    data = collect_transitions(coverage, seed)
    return (
        fit_mlp(data, seed)
        if name == "mlp"
        else fit_regression(data, quadratic=name == "quadratic")
    )


@model_family
@dataclass(frozen=True, eq=False)
class FunctionModel(WorldModel):
    """Your own `function(states [N, 2], forces [N]) -> next states [N, 2]`.

    By default it is called with NumPy float64 arrays and may return NumPy or PyTorch. Set
    `traceable` for a JAX function, which is then compiled into the search.
    """

    function: Callable[[Any, Any], Any] = field(metadata={"static": True})
    traceable: bool = field(default=False, metadata={"static": True})
    sizes = (2, 1)

    def start(self, states: jax.Array, actions: jax.Array) -> Carry:
        return states[:, -1]

    def step(self, carry: Carry, action: jax.Array, noise: jax.Array) -> tuple[Carry, Prediction]:
        if self.traceable:
            carry = self.function(carry, action[:, 0]).astype(carry.dtype)
        else:
            # JAX calls back on a thread where float64 may be off, so the numbers travel as bits.
            rows = jnp.concatenate([carry, action.astype(carry.dtype)], axis=1)
            shape = jax.eval_shape(lambda: carry.view(jnp.uint32))

            def on_host(bits: Any) -> np.ndarray:
                given = np.array(bits).view(rows.dtype).reshape(-1, 3).astype(np.float64)
                result = as_floats(
                    self.function(given[:, :2], given[:, 2]), (len(given), 2), "model"
                )
                return (
                    np.ascontiguousarray(result, rows.dtype)
                    .view(np.uint32)
                    .reshape(*bits.shape[:-1], -1)
                )

            bits = jax.pure_callback(
                on_host, shape, rows.view(jnp.uint32), vmap_method="broadcast_all"
            )
            carry = bits.view(carry.dtype)
        return carry, Prediction(carry)
