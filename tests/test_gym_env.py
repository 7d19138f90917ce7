import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from jaxwm import WorldModelEnv
from tests import toys


def environment(model, **options):
    starts, _ = toys.random_inputs(model)
    return WorldModelEnv(model, lambda state, action, after: after[0], starts, (-1, 1), **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", [toys.random_ensemble(), toys.random_diffusion()])
def test_gymnasiums_checker_passes(model):
    check_env(environment(model), skip_render_check=True)


def test_an_episode_follows_the_model_and_the_users_reward():
    model = toys.random_mlp()
    state, actions = toys.random_inputs(model, batch=1, steps=3)
    env = environment(model, max_steps=3)
    env.reset(options={"state": state[0]})
    states, rewards, _, truncated, _ = zip(*map(env.step, actions[0]), strict=True)
    expected = model.rollout(state, actions.clip(-1, 1))[0]
    np.testing.assert_allclose(states, expected, atol=1e-5)
    np.testing.assert_allclose(rewards, expected[:, 0], atol=1e-5)
    assert truncated == (False, False, True)


def test_a_diverged_prediction_ends_the_episode():
    env = environment(jax.tree.map(lambda leaf: leaf * np.nan, toys.random_mlp()))
    env.reset(seed=0)
    state, _, _, truncated, info = env.step([0])
    assert np.isfinite(state).all() and truncated and info["diverged"]
