"""A whole family from outside the library: a linear map of the last three rows."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import torch

from bridge.torch_models import DynamicsModel, Normalizer
from jaxwm.data import normalizer
from jaxwm.models.base import NormalizedModel, Prediction, model_family
from jaxwm.models.storage import ExportFormat
from jaxwm.training.families import Family
from jaxwm.training.learner import Learner

LABEL = "jaxwm.lagged.export.v1"


def advance(matrix, rows):
    """Normalised [B, 3, S + A] -> [B, S]."""
    return rows[:, -1, : matrix.shape[1]] + rows.reshape(len(rows), -1) @ matrix[1:] + matrix[0]


@model_family
@dataclass(frozen=True, eq=False)
class Lagged(NormalizedModel):
    matrix: np.ndarray  # [1 + 3 * (S + A), S]
    state_normalizer: normalizer.Normalizer
    action_normalizer: normalizer.Normalizer
    context = 3

    def start(self, states, actions):
        states = self.state_normalizer.normalize(states[:, -3:])
        return states, self.action_normalizer.normalize(actions[:, -2:])

    def step(self, carry, action, noise):
        actions = jnp.concatenate([carry[1], self.action_normalizer.normalize(action)[:, None]], 1)
        state = advance(self.matrix, jnp.concatenate([carry[0], actions], axis=2))
        carry = jnp.concatenate([carry[0][:, 1:], state[:, None]], axis=1), actions[:, 1:]
        return carry, Prediction(self.state_normalizer.denormalize(state))


def learner(corpus, recipe, seed, init):
    size, action_size = corpus.environments.canonical.sizes

    def loss(matrix, data, draws):
        rows = data.windows(draws.starts, 1)
        return jnp.abs(advance(matrix, rows[:, :3]) - rows[:, 3, :size]).mean(axis=1)

    return Learner(
        params=init.matrix if init else np.zeros((1 + 3 * (size + action_size), size), np.float32),
        data=corpus.rows(recipe),
        loss=lambda phase: loss,
        to_model=lambda matrix: Lagged(matrix, *corpus.normalizers),
        cpu_chunk=lambda phase: 256,
    )


FAMILY = Family(Lagged, learner, exports=(ExportFormat(LABEL, Lagged),))


class Twin(DynamicsModel):
    context = 3

    def __init__(self, config, tensors):
        super().__init__()
        self.matrix = torch.nn.Parameter(torch.zeros(tensors["matrix"].shape))
        self.state_normalizer = Normalizer(len(tensors["state_normalizer.scale"]))
        self.action_normalizer = Normalizer(len(tensors["action_normalizer.scale"]))

    def sizes(self, state_size, environment):
        return len(self.state_normalizer.scale), len(self.action_normalizer.scale)

    def predict(self, context, actions, **sampling):
        states = self.state_normalizer.normalize(context)
        actions = self.action_normalizer.normalize(actions)
        for now in range(context.shape[1], actions.shape[1] + 1):
            rows = torch.cat([states[:, -3:], actions[:, now - 3 : now]], dim=2)
            states = torch.cat([states, advance(self.matrix, rows)[:, None]], dim=1)
        return self.state_normalizer.denormalize(states[:, context.shape[1] :])
