"""What every model family must do."""

from dataclasses import dataclass, replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import bridge
from bridge.convert import FORMATS
from jaxwm.errors import InputError
from jaxwm.families.mlp.model import MlpModel
from jaxwm.models.base import Prediction, WorldModel, model_family
from jaxwm.models.rollout import window_noise
from jaxwm.models.unchanged import Unchanged
from tests import toys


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


FAMILIES = {
    "mlp": toys.random_mlp(),
    "ensemble": toys.random_ensemble(),
    "diffusion": toys.random_diffusion().for_sampling(passes=3),
    "objects": toys.random_objects(),
    "unchanged": Unchanged((3, 1)),
    "random walk": RandomWalk(jnp.float32(0.1)),
}


@pytest.fixture(params=FAMILIES)
def model(request):
    return FAMILIES[request.param]


def inputs(model):
    return *toys.random_inputs(model), window_noise(0, jnp.arange(4), 7, model.noise_shape)


@pytest.mark.parametrize(("batch", "steps"), [(1, 1), (4, 7), (2, 0)])
def test_shapes(model, batch, steps):
    states = model.rollout(*toys.random_inputs(model, batch, steps))
    chex.assert_shape(states, (batch, steps, model.sizes[0]))
    chex.assert_type(states, jnp.float32)


def test_the_scan_equals_a_python_loop(model):
    state, actions, noise = inputs(model)
    carry, states = model.start(state[:, None], actions[:, :0]), []
    for step in range(7):
        carry, prediction = model.step(carry, actions[:, step], noise[:, step])
        states.append(prediction.state)
    chex.assert_trees_all_close(model.rollout(state, actions), jnp.stack(states, 1), atol=1e-5)


def test_jit_equals_eager(model):
    state, actions, noise = inputs(model)
    with jax.disable_jit():
        eager = model.rollout(state, actions[:, :2], noise[:, :2])
    chex.assert_trees_all_close(model.rollout(state, actions, noise)[:, :2], eager, atol=1e-5)


def test_new_parameters_and_metadata_do_not_retrace(model):
    chex.clear_trace_counter()
    predict = jax.jit(chex.assert_max_traces(lambda model, *rest: model.predict(*rest), n=1))
    predict(model, *inputs(model))
    other = replace(jax.tree.map(lambda leaf: leaf * 2, model), metadata={"step": 5})
    expected = other.rollout(*inputs(model))
    chex.assert_trees_all_close(predict(other, *inputs(model)), expected, atol=1e-5)


def test_a_beam_can_gather_the_carry(model):
    state, actions, noise = inputs(model)
    chosen = np.array([3, 3, 0])
    carry = jax.tree.map(lambda leaf: leaf[chosen], model.start(state[:, None], actions[:, :0]))
    gathered = model.unroll(carry, actions[chosen], noise[chosen]).state
    chex.assert_trees_all_close(gathered, model.rollout(state, actions, noise)[chosen], atol=1e-5)


def test_later_actions_cannot_change_earlier_predictions(model):
    state, actions, noise = inputs(model)
    other = np.concatenate([actions[:, :4], -actions[:, 4:]], axis=1)
    chex.assert_trees_all_equal(*(model.rollout(state, a, noise)[:, :4] for a in (actions, other)))


def test_the_export_round_trips_and_torch_agrees(model):
    if type(model) not in FORMATS:
        with pytest.raises(InputError, match="no export format"):
            bridge.save(model, "model.pt")
        return
    bridge.save(model, "model.pt")
    chex.assert_trees_all_equal(bridge.load("model.pt"), model)
    state, actions = toys.random_inputs(model, steps=22)
    noise = np.array(window_noise(0, jnp.arange(4), 20, model.noise_shape))
    context = np.stack([state * 0.9, state * 1.1, state], axis=1)
    with torch.no_grad():
        theirs = bridge.load_torch("model.pt").rollout(context, actions, noise)
    np.testing.assert_allclose(theirs, model.rollout(context, actions, noise), atol=1e-4)


def test_wrong_shapes_get_a_clear_error(model):
    state, actions, _ = inputs(model)
    for bad in [(state[:, :1], actions), (state, actions[0]), (state[:2], actions)]:
        with pytest.raises(InputError, match="rollout needs"):
            model.rollout(*bad)


def test_noise_belongs_to_the_window_not_to_its_place_in_a_batch():
    whole = window_noise(3, jnp.arange(6), 4, (2,))
    chex.assert_trees_all_equal(
        window_noise(3, jnp.array([5, 2]), 4, (2,)), whole[np.array([5, 2])]
    )
    assert not np.allclose(whole, window_noise(4, jnp.arange(6), 4, (2,)))


def test_an_untrained_mlp_predicts_no_change():
    mlp = FAMILIES["mlp"]
    state, actions = toys.random_inputs(mlp)
    states = MlpModel.untrained(mlp.state_normalizer, mlp.action_normalizer).rollout(state, actions)
    np.testing.assert_allclose(states, np.repeat(state[:, None], 7, 1), atol=1e-6)
