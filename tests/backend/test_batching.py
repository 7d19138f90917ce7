import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxwm.backend import batching
from jaxwm.models import base
from jaxwm.models.rollout import window_noise
from tests import toys


def test_any_batch_size_gives_the_plain_result_from_few_programs(monkeypatch):
    monkeypatch.setattr(batching, "_CPU_CHUNK", 16)
    monkeypatch.setattr(batching, "_SHARED_FROM_STEPS", 1)
    model, traced = toys.RandomWalk(jnp.float32(0.1)), []
    state, actions = toys.random_inputs(model, batch=150, steps=2)
    expected = np.asarray(model.predict(state, actions, window_noise(5, jnp.arange(150), 2, (3,))))
    monkeypatch.setattr(base, "window_noise", lambda *a: traced.append(a) or window_noise(*a))
    for count in range(1, 151):
        found = model.rollout(state[:count], actions[:count], seed=5)
        np.testing.assert_allclose(found, expected[:count], atol=1e-6)
    assert len(traced) <= 16
    pinned = jax.device_put(state[:32], jax.devices()[1])
    np.testing.assert_allclose(
        model.rollout(pinned, actions[:32], seed=5), expected[:32], atol=1e-6
    )


def test_a_rollout_works_inside_the_callers_jit_and_grad():
    model = toys.random_mlp()
    state, actions = toys.random_inputs(model, batch=5)
    expected = model.rollout(state, actions)
    np.testing.assert_allclose(
        jax.jit(lambda: model.rollout(state, actions))(), expected, atol=1e-5
    )
    slope = jax.grad(lambda actions: model.rollout(state, actions)[:, 2].sum())(jnp.array(actions))
    assert np.abs(slope[:, :3]).min() > 0 and not slope[:, 3:].any()


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_weights_changed_in_place_are_not_served_from_an_old_copy(array):
    model = jax.tree.map(array, toys.random_mlp())
    inputs = toys.random_inputs(model, batch=64, steps=20)
    before, layer = model.rollout(*inputs).block_until_ready(), model.params["layer0"]
    layer["bias"] += 1
    after = model.rollout(*inputs)
    assert np.abs(after - before).max() > 1e-3
    np.testing.assert_allclose(after, model.predict(*inputs, np.zeros((64, 20, 0))), atol=1e-4)


def test_bfloat16_is_near_but_only_on_request():
    model = toys.random_mlp()
    inputs = toys.random_inputs(model)
    assert 0 < np.abs(model.with_bfloat16().rollout(*inputs) - model.rollout(*inputs)).max() < 1e-2
