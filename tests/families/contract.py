"""What every model family must do. Each check takes a model; `instance` makes one of any family."""

import functools
from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import bridge
from jaxwm.errors import InputError
from jaxwm.models.history import History
from jaxwm.models.rollout import window_noise
from jaxwm.training.model_job import model_job
from tests import toys


@functools.cache
def instance(family):
    """An untrained model, shaken so that every parameter matters."""
    job = model_job([toys.bodies_dataset()], toys.TINY, family)
    return job.to_model(toys.shaken(job.params, 0.03)).for_sampling(passes=3)


def inputs(model):
    return *toys.random_inputs(model), window_noise(0, jnp.arange(4), 7, model.noise_shape)


def close(*arrays):
    chex.assert_trees_all_close(*arrays, atol=1e-5, rtol=1e-5)


def shapes(model):
    for batch, steps in [(1, 1), (4, 7), (2, 0)]:
        states = model.rollout(*toys.random_inputs(model, batch, steps))
        chex.assert_shape(states, (batch, steps, model.sizes[0]))
        chex.assert_type(states, jnp.float32)


def the_scan_equals_a_python_loop(model):
    state, actions, noise = inputs(model)
    carry, states = jax.jit(type(model).begin)(model, History.of(state, model.sizes[1])), []
    for step in range(7):
        carry, prediction = jax.jit(type(model).step)(
            model, carry, actions[:, step], noise[:, step]
        )
        states.append(prediction.state)
    close(model.rollout(state, actions), jnp.stack(states, 1))


def jit_equals_eager(model):
    state, actions, noise = inputs(model)
    with jax.disable_jit():
        eager = model.rollout(state, actions[:, :2], noise[:, :2])
    close(model.rollout(state, actions, noise)[:, :2], eager)


def new_parameters_and_metadata_do_not_retrace(model):
    chex.clear_trace_counter()
    predict = jax.jit(chex.assert_max_traces(lambda model, *rest: model.predict(*rest), n=1))
    predict(model, *inputs(model))
    other = replace(jax.tree.map(lambda leaf: leaf * 0.5, model), metadata={"step": 5})
    close(predict(other, *inputs(model)), other.rollout(*inputs(model)))


def a_beam_can_gather_the_carry(model):
    state, actions, noise = inputs(model)
    chosen = np.array([3, 3, 0])

    @jax.jit
    def gathered(model):
        carry = model.begin(History.of(state, model.sizes[1]))
        carry = jax.tree.map(lambda leaf: leaf[chosen], carry)
        return model.unroll(carry, actions[chosen], noise[chosen]).state

    close(gathered(model), model.rollout(state, actions, noise)[chosen])


def later_actions_cannot_change_earlier_predictions(model):
    state, actions, noise = inputs(model)
    other = np.concatenate([actions[:, :4], -actions[:, 4:]], axis=1)
    chex.assert_trees_all_equal(*(model.rollout(state, a, noise)[:, :4] for a in (actions, other)))


def missing_rows_are_those_of_a_system_at_rest(model):
    state, actions, noise = inputs(model)
    resting = np.broadcast_to(model.resting_actions, (4, model.context - 1, model.sizes[1]))
    filled = state[:, None].repeat(model.context, 1), np.concatenate([resting, actions], 1)
    close(model.rollout(state, actions, noise), model.rollout(*filled, noise))


def wrong_shapes_get_a_clear_error(model):
    state, actions, _ = inputs(model)
    for bad in [(state[:, :1], actions), (state, actions[0]), (state[:2], actions)]:
        with pytest.raises(InputError, match="rollout needs"):
            model.rollout(*bad)


def the_export_round_trips_and_torch_agrees(model):
    bridge.save(model, "model.pt")
    chex.assert_trees_all_equal(bridge.load("model.pt"), model)
    module, generator = bridge.load_torch("model.pt"), np.random.default_rng(0)
    assert module.context == model.context
    for observed in (1, model.context + 2):
        state, actions = toys.random_inputs(model, steps=observed + 19)
        states = np.float32(
            state[:, None] + generator.normal(0, 0.1, (4, observed, state.shape[1]))
        )
        noise = np.array(window_noise(0, jnp.arange(4), 20, model.noise_shape))
        with torch.no_grad():
            theirs = module.rollout(states, actions, noise)
        np.testing.assert_allclose(theirs, model.rollout(states, actions, noise), 1e-4, 1e-4)


def fine_tuning_starts_from_its_predictions(model, family):
    job = model_job([toys.bodies_dataset()], toys.TINY, family, init=model)
    start = job.to_model(job.params).for_sampling(passes=3)
    np.testing.assert_allclose(*(m.rollout(*inputs(model)) for m in (start, model)), 1e-4, 1e-4)


INTERFACE = (
    shapes,
    the_scan_equals_a_python_loop,
    jit_equals_eager,
    new_parameters_and_metadata_do_not_retrace,
    a_beam_can_gather_the_carry,
    later_actions_cannot_change_earlier_predictions,
    missing_rows_are_those_of_a_system_at_rest,
    wrong_shapes_get_a_clear_error,
)
SUITE = (
    *INTERFACE,
    the_export_round_trips_and_torch_agrees,
    fine_tuning_starts_from_its_predictions,
)


def check(family, rule):
    needs_family = rule is fine_tuning_starts_from_its_predictions
    rule(instance(family), *[family] * needs_family)
