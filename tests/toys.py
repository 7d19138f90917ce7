"""Small systems, models and recipes that many tests share."""

from dataclasses import dataclass, replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.data.canonical import Environments
from jaxwm.data.conditioning import fit_conditioning
from jaxwm.data.dataset import Dataset
from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Field, Offset, Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.families.diffusion import tokens
from jaxwm.families.diffusion.model import DiffusionModel
from jaxwm.families.diffusion.network import Architecture
from jaxwm.families.ensemble.model import Ensemble
from jaxwm.families.mlp.model import MlpModel
from jaxwm.models.base import Prediction, WorldModel, model_family
from jaxwm.training.recipes import Phase, Recipe

ROOT = Path(__file__).parents[1]
LEARNING = Recipe(
    "learning",
    (Phase(1, 128, 3e-3, updates=250), Phase(5, 32, 1e-3, updates=150, hard_share=0.5)),
    ema_decay=0.9,
)
TINY = Recipe("tiny", (Phase(2, 16, 1e-3, updates=12, validations=3),), ema_decay=0.5)
SCHEMA = Schema(
    (Field("angle", 1, "position"), Field("speed", 1), Field("follower", 1, "position")),
    action_size=1,
    offsets=(Offset("follower", "angle", 0.5),),
)


def pendulum(episodes, rows=130, seed=0):
    """A damped pendulum, and a follower that trails its angle."""
    generator = np.random.default_rng(seed)
    actions = generator.uniform(-1, 1, (rows, episodes, 1))
    states = [generator.uniform(-1, 1, (episodes, 3))]
    for action in actions[:-1]:
        angle, speed, follower = states[-1].T
        speed = speed + 0.1 * (2 * action[:, 0] - np.sin(angle) - 0.3 * speed)
        states.append(np.stack([angle + 0.1 * speed, speed, 0.8 * follower + 0.2 * angle], 1))
    flat = (np.float32(x).swapaxes(0, 1).reshape(episodes * rows, -1) for x in (states, actions))
    return Trajectories(*flat, np.arange(episodes + 1) * rows)


def pendulum_dataset():
    return Dataset("pendulum", "user", SCHEMA, pendulum(40), pendulum(4, seed=1))


def arrays_of(data):
    terminals = np.isin(np.arange(len(data.states)), data.bounds - 1)
    return {"observations": data.states, "actions": data.actions, "terminals": terminals}


def save_npz(path, data):
    np.savez(path, **arrays_of(data))
    return path


def random_mlp(state_size=3, action_size=1, seed=0, gain=0.01, hidden=(256, 256, 256)):
    """An MLP whose output layer is not zero, with normalisers that are not the identity."""
    generator = np.random.default_rng(seed)
    normalizers = [
        Normalizer.fit(generator.normal(1, 2, (9, size))) for size in (state_size, action_size)
    ]
    model = MlpModel.untrained(*normalizers, seed, hidden)
    last = f"layer{len(hidden)}"
    model.params[last] = jax.tree.map(
        lambda leaf: np.float32(generator.normal(0, gain, leaf.shape)), model.params[last]
    )
    return model


def random_ensemble():
    first, second = (random_mlp(seed=seed, hidden=(8, 9, 10), gain=0.1) for seed in (0, 1))
    return Ensemble.of([first, replace(first, params=second.params)])


def shaken(params, size):
    """Parameters of which none is zero, so that every path through a network matters."""
    generator = np.random.default_rng(0)
    return jax.tree.map(lambda p: np.float32(p + generator.normal(0, size, p.shape)), params)


def random_diffusion(environments=None):
    environments = environments or Environments(("pendulum",), (SCHEMA,))
    schema, generator = environments.canonical, np.random.default_rng(0)
    rows = generator.normal(1, 2, (9, sum(schema.sizes)))
    normalizers = [Normalizer.fit(part) for part in np.hsplit(rows, [schema.sizes[0]])]
    conditioning = fit_conditioning(rows, 0.02 * rows[:, : schema.sizes[0]], schema, normalizers[0])
    shape = Architecture(width=16, hidden=12, head_size=4, window=3, denoiser_width=8)
    params = shaken(tokens.init_params(0, shape, conditioning, len(environments.names)), 0.1)
    return DiffusionModel(params, *normalizers, conditioning, shape, environments)


def random_inputs(model, batch=4, steps=7, seed=0):
    generator, (state_size, action_size) = np.random.default_rng(seed), model.sizes
    shapes = (batch, state_size), (batch, steps, action_size)
    return tuple(np.float32(generator.normal(size=shape)) for shape in shapes)


@model_family
@dataclass(frozen=True, eq=False)
class RandomWalk(WorldModel):
    """A family with noise, uncertainty and a carry of its own, to keep the interface honest."""

    spread: jax.Array
    sizes = (3, 1)
    noise_shape = (3,)

    def start(self, states, actions):
        return {"at": states[:, -1], "steps": jnp.zeros(len(states))}

    def step(self, carry, action, noise):
        carry = {"at": carry["at"] + action + self.spread * noise, "steps": carry["steps"] + 1}
        return carry, Prediction(carry["at"], uncertainty=carry["steps"])


def pushed(episodes, seed):
    """A tool and two bodies, which suits every family."""
    generator = np.random.default_rng(seed)
    actions = generator.uniform(-1, 1, (episodes, 40, 2))
    states = 0.1 * np.cumsum(
        np.tanh(actions) @ np.random.default_rng(0).normal(size=(2, 9)), axis=1
    )
    states = np.roll(states, 1, axis=1) + generator.normal(0, 0.01, states.shape) + 1
    rows = (np.float32(part).reshape(episodes * 40, -1) for part in (states, actions))
    return Trajectories(*rows, np.arange(episodes + 1) * 40)


def bodies_dataset():
    fields = tuple(Field(name, 3, "position") for name in ("tool", "one", "two"))
    offsets = tuple(Offset(name, "tool", 0.7) for name in ("one", "two"))
    schema = Schema(fields, 2, offsets, (("one",), ("two",)))
    return Dataset("bodies", "user", schema, pushed(20, 0), pushed(2, 1))
