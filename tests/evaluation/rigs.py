"""A turntable whose exact model is known, for the tests of scoring and reports."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.data.schema import Angle, Field, Geometry, Names, Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.families.mlp.model import MlpModel
from jaxwm.models.base import Prediction, WorldModel, model_family
from jaxwm.models.provenance import training_metadata

COLUMNS = ("angle [deg]", "qw", "qx", "qy", "qz", "battery (V)")
SCHEMA = Schema(
    tuple(Field(name, 1) for name in COLUMNS),
    action_size=1,
    geometry=Geometry((Angle(0, 360.0, -180.0),), ((1, 2, 3, 4),)),
    names=Names(COLUMNS, ("turn",), time="t"),
    time_step=0.02,
)


def turntable(episodes=3, rows=300, seed=0, noise=0.01):
    """An angle that wraps, the same as a quaternion of any sign, and a battery's noise."""
    generator = np.random.default_rng(seed)
    turns = generator.uniform(-4, 12, (episodes, rows))
    angles = (np.cumsum(turns, axis=1) - turns).ravel() + 170
    half, zero = np.radians(angles) / 2, np.zeros_like(angles)
    quaternions = np.stack([np.cos(half), zero, zero, np.sin(half)]) * generator.choice(
        [-1, 1], len(half)
    )
    battery = 12 + generator.normal(0, noise, len(half))
    states = np.stack([(angles + 180) % 360 - 180, *quaternions, battery], axis=1)
    bounds = np.arange(episodes + 1) * rows
    return Trajectories(np.float32(states), np.float32(turns.reshape(-1, 1)), bounds)


@model_family
@dataclass(frozen=True, eq=False)
class Turning(WorldModel):
    """Exact, but for `drift` degrees a step. It never wraps its angle or flips its quaternion."""

    drift: jax.Array
    sizes = (6, 1)

    def start(self, states, actions):
        return states[:, -1, 0]

    def step(self, carry, action, noise):
        angle = carry + action[:, 0] + self.drift
        half, zero = jnp.radians(angle) / 2, jnp.zeros_like(angle)
        state = jnp.stack([angle, jnp.cos(half), zero, zero, jnp.sin(half), zero + 12], axis=1)
        return angle, Prediction(state)


def turning(drift=0.0):
    return Turning(np.float32(drift))


def least_squares_mlp(dataset):
    """An exportable model of a first-order linear system, with no training to wait for."""
    normalizers, rows = dataset.normalizers, dataset.train.window_starts(1)
    states = normalizers[0].normalize(dataset.train.states)
    actions = normalizers[1].normalize(dataset.train.actions)
    inputs = np.hstack([states[rows], actions[rows], np.ones((len(rows), 1))])
    fit = np.linalg.lstsq(inputs, states[rows + 1] - states[rows])[0]
    split = np.kron([1, -1], np.eye(states.shape[1]))  # silu(x) - silu(-x) is x
    kernels = [fit[:-1] @ split, split.T @ split, split.T @ split, split.T]
    biases = [0 * split[0]] * 3 + [fit[-1]]
    params = {
        f"layer{index}": {"kernel": np.float32(kernel), "bias": np.float32(bias)}
        for index, (kernel, bias) in enumerate(zip(kernels, biases, strict=True))
    }
    return remembering(MlpModel(params, *normalizers), dataset)


def remembering(model, dataset):
    return replace(model, metadata=training_metadata([dataset], "none", 0))
