"""A hidden state beside the observed one: inferred from recent rows, and stepped with it.

An encoder turns the last `context` rows into the hidden numbers and a correction of the present
reading. A transition gives the change of both. Each is a linear map plus a small network, and each
of several members has its own. The prediction is the mean of the members' own paths.
"""

from dataclasses import dataclass, field

import jax
import numpy as np

from jaxwm.arrays import Array, namespace
from jaxwm.backend.products import product
from jaxwm.data.normalizer import Normalizer
from jaxwm.families.latent.chart import (
    Chart,
    Layout,
    features,
    move_between,
    moved,
    to_points,
    to_states,
)
from jaxwm.models.base import Carry, NormalizedModel, Prediction, model_family

# "linear", and for a network "layer0", ... and "output" -> "kernel" [in, out] and "bias"
Map = dict[str, dict[str, Array]]
Params = dict[str, Map]  # "encoder" and "transition"
LIMIT = 100.0  # of what a transition sees; the data stays within a few units
UNIT_LIMIT = 8.0  # of what goes into an activation, so that no rollout can overflow


def activation(rows: Array) -> Array:
    """[..., 3 W] -> [..., 2 W]: W units that saturate, and W gated ones that make products."""
    xp = namespace(rows)
    plain, gate, gated = xp.split(rows.clip(-UNIT_LIMIT, UNIT_LIMIT), 3, axis=-1)
    silu = gate * (0.5 + 0.5 * xp.tanh(0.5 * gate))
    units: Array = xp.concatenate([xp.tanh(plain), silu * gated], axis=-1)
    return units


def apply_map(layers: Map, rows: Array) -> Array:
    """One member's map, [..., in] -> [..., out]."""

    def affine(name: str, rows: Array) -> Array:
        multiply = np.matmul if namespace(rows) is np else product
        result: Array = multiply(rows, layers[name]["kernel"]) + layers[name]["bias"]
        return result

    if "output" not in layers:
        return affine("linear", rows)
    hidden = rows
    for index in range(len(layers) - 2):
        hidden = activation(affine(f"layer{index}", hidden))
    return affine("linear", rows) + affine("output", hidden)


def past_inputs(layout: Layout, chart: Chart, points: Array, actions: Array) -> Array:
    """Points [B, C, S] and the actions between [B, C - 1, A] -> what an encoder sees [B, P]."""
    xp, moves = namespace(points), move_between(layout, chart, points[:, :-1], points[:, 1:])
    steps = xp.concatenate([moves, actions], axis=2)
    flat = steps.reshape(len(steps), steps.shape[1] * steps.shape[2])
    joined: Array = xp.concatenate([features(layout, points[:, -1]), flat], axis=1)
    return joined


def step_inputs(layout: Layout, point: Array, hidden: Array, action: Array) -> Array:
    """[B, S], [B, Z] and [B, A] -> what a transition sees, [B, F + Z + A]."""
    xp = namespace(point, hidden, action)
    joined: Array = xp.concatenate([features(layout, point), hidden, action], axis=-1)
    return joined.clip(-LIMIT, LIMIT)


def encode(
    layout: Layout, chart: Chart, encoder: Map, points: Array, actions: Array
) -> tuple[Array, Array]:
    """One member's present point [B, S] and hidden state [B, Z]."""
    found = apply_map(encoder, past_inputs(layout, chart, points, actions))
    size = layout.move_size
    return moved(layout, chart, points[:, -1], found[:, :size]), found[:, size:]


def advance(
    layout: Layout, chart: Chart, transition: Map, now: tuple[Array, Array], action: Array
) -> tuple[Array, Array]:
    """One member's point [B, S] and hidden state [B, Z], after a normalised action [B, A]."""
    change, size = apply_map(transition, step_inputs(layout, *now, action)), layout.move_size
    return moved(layout, chart, now[0], change[:, :size]), now[1] + change[:, size:]


@model_family
@dataclass(frozen=True, eq=False)
class LatentModel(NormalizedModel):
    """The carry is each member's point [B, K, S] and hidden state [B, K, Z].

    With several members, a prediction's `uncertainty` is their variance, in the units of NMSE.
    """

    params: Params  # every leaf has a first axis of K members
    chart: Chart
    state_normalizer: Normalizer
    action_normalizer: Normalizer
    layout: Layout = field(metadata={"static": True})
    rows: int = field(metadata={"static": True})  # its context

    @property
    def context(self) -> int:
        return self.rows

    def start(self, states: jax.Array, actions: jax.Array) -> Carry:
        states = self.state_normalizer.normalize(states[:, -self.rows :])
        actions = self.action_normalizer.normalize(actions[:, actions.shape[1] + 1 - self.rows :])
        points = to_points(self.layout, self.chart, states)

        def member(encoder: Map) -> Carry:
            return encode(self.layout, self.chart, encoder, points, actions)

        return jax.vmap(member, out_axes=1)(self.params["encoder"])

    def step(self, carry: Carry, action: jax.Array, noise: jax.Array) -> tuple[Carry, Prediction]:
        action = self.action_normalizer.normalize(action)

        def member(transition: Map, now: Carry) -> Carry:
            return advance(self.layout, self.chart, transition, now, action)

        carry = jax.vmap(member, (0, 1), 1)(self.params["transition"], carry)
        state = to_states(self.layout, self.chart, carry[0].mean(axis=1))
        doubt = (carry[0].var(axis=1) / self.chart.scale**2).mean(axis=1)
        raw = self.state_normalizer.denormalize(state)
        return carry, Prediction(raw, doubt if carry[0].shape[1] > 1 else None)

    def _is_hidden(self, layer: str) -> bool:
        return False  # its layers are too narrow to gain from bfloat16
