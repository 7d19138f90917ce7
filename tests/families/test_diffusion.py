import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import bridge
from jaxwm.data.canonical import Environments
from jaxwm.data.schema import Field, Offset, Schema
from jaxwm.errors import InputError
from jaxwm.families.diffusion.network import mixing
from jaxwm.models.rollout import window_noise
from tests import toys

MODEL = toys.random_diffusion()
STATE, ACTIONS = toys.random_inputs(MODEL)
NOISE = np.array(window_noise(0, jnp.arange(4), 7, (3,)))
# The second environment lacks "speed" and "follower", and its "angle" is not its first column.
OTHER = Schema(
    (Field("wheel", 1, "position"), Field("angle", 1, "position")),
    1,
    (Offset("wheel", "angle", 1),),
)
JOINT = toys.random_diffusion(Environments(("pendulum", "other"), (toys.SCHEMA, OTHER)))


def test_cached_and_uncached_sampling_agree():
    """Uncached, every step runs the transformer over the whole sequence so far."""
    cached, states = MODEL.rollout(STATE, ACTIONS, NOISE), STATE[:, None]
    predict = jax.jit(MODEL.predict)
    for step in range(5):  # past the attention window
        following = predict(states, ACTIONS[:, : step + 1], NOISE[:, step : step + 1])
        states = np.concatenate([states, following], axis=1)
    np.testing.assert_allclose(states[:, 1:], cached[:, :5], atol=1e-5)
    forgetful = MODEL.rollout(states[:, 4], ACTIONS[:, 4:5], NOISE[:, 4:5])
    assert np.abs(forgetful[:, 0] - cached[:, 4]).max() > 1e-3


@pytest.mark.parametrize("schedule", ["autoregressive", "pyramid", "full"])
def test_a_schedule_follows_its_matrix_of_noise_levels(schedule):
    passes, steps = 3, 5
    model = MODEL.for_sampling(passes=passes, schedule=schedule, stabilization=0.2)
    lag = {"autoregressive": passes, "pyramid": 1, "full": 0}[schedule]
    actions = model.action_normalizer.normalize(ACTIONS)

    @jax.jit
    def one_pass(past, action, noisy, done):
        belief, cache = model._tokens.prior(past, action)
        level = 1 - done / passes
        clean = model._tokens.denoise(belief, noisy, level)
        (keep, spoil), (keep_next, spoil_next) = mixing(level), mixing(level - 1 / passes)
        label = jnp.full_like(past.level, jnp.where(done == passes - 1, 0.2, level))
        estimate = type(past)(belief.mean + belief.spread * clean, label, cache)
        return estimate, keep_next * clean + spoil_next * (noisy - keep * clean) / spoil

    noisy = list(NOISE.swapaxes(0, 1))
    pasts = {0: model.start(STATE[:, None], ACTIONS[:, :0])}
    for row in range(passes + lag * (steps - 1)):
        for t in range(steps):
            if 0 <= (done := row - lag * t) < passes:
                pasts[t + 1], noisy[t] = one_pass(pasts[t], actions[:, t], noisy[t], done)
    expected = np.stack([pasts[t + 1].state for t in range(steps)], axis=1)
    sampled = model.rollout(STATE, ACTIONS, NOISE)
    np.testing.assert_allclose(
        sampled[:, :steps], model.state_normalizer.denormalize(expected), atol=1e-5
    )
    changed = np.concatenate([ACTIONS[:, :3], -ACTIONS[:, 3:]], axis=1)
    chex.assert_trees_all_equal(model.rollout(STATE, changed, NOISE)[:, :3], sampled[:, :3])


def test_one_pass_gives_the_mean_and_more_give_a_spread():
    assert MODEL.sample(STATE, ACTIONS, 3, num_steps=1).spread.max() < 1e-6
    samples = MODEL.sample(STATE, ACTIONS, 3)
    chex.assert_shape(samples.states, (4, 3, 7, 3))
    assert samples.spread[:, -1].mean() > samples.spread[:, 0].mean() > 0.01


def test_absent_dimensions_do_not_touch_the_prediction():
    model = JOINT.for_environment("other", 2)
    carry = model.start(STATE[:, None, :2], ACTIONS[:, :0])
    littered = carry._replace(state=jnp.array(carry.state).at[:, 1:3].set(jnp.nan))
    chex.assert_trees_all_equal(
        *(model.unroll(start, ACTIONS, NOISE[..., :2]).state for start in (carry, littered))
    )


@pytest.mark.parametrize("width", [2, 3])
def test_torch_matches_a_joint_model_in_each_environment(width):
    model = JOINT.for_sampling(stabilization=0.1)
    bridge.save(model, "joint.pt")
    inputs = STATE[:, :width], ACTIONS, NOISE[..., :width]
    with torch.no_grad():
        theirs = bridge.load_torch("joint.pt").rollout(*inputs, num_steps=4)
    ours = bridge.load("joint.pt").rollout(*inputs, num_steps=4)
    np.testing.assert_allclose(theirs, ours, atol=1e-4)


def test_the_environment_has_to_be_named_only_where_the_width_is_ambiguous():
    twins = toys.random_diffusion(Environments(("a", "b"), (toys.SCHEMA, toys.SCHEMA)))
    bridge.save(twins, "twins.pt")
    for model in (twins, bridge.load_torch("twins.pt").requires_grad_(False)):
        for name in (None, "c"):
            with pytest.raises(ValueError, match="environment"):
                model.rollout(STATE, ACTIONS, environment=name)
    a, b = (twins.rollout(STATE, ACTIONS, environment=name) for name in "ab")
    assert not np.allclose(a, b)


def test_a_v2_file_with_other_tensor_names_is_refused():
    payload = bridge.to_payload(MODEL)
    foreign = payload | {"model_config": {"depth": 12}, "model": {"blocks.0": torch.ones(1)}}
    with pytest.raises(ValueError, match="only files with jaxwm's own names"):
        bridge.from_payload(foreign)
    assert payload["checkpoint_format"] == "ogbench.heterogeneous_df.export.v2"
    assert len(payload) == 8


def test_bad_sampling_settings_are_refused():
    for settings in ({"passes": 0}, {"schedule": "diagonal"}, {"stabilization": 1}):
        with pytest.raises(InputError):
            MODEL.for_sampling(**settings)
    with pytest.raises(InputError, match=r"needs noise \[4, 7, 3\]"):
        MODEL.rollout(STATE, ACTIONS, NOISE[:, :2])
    with pytest.raises(InputError, match="differs between"):
        Environments(("a", "b"), (OTHER, Schema((Field("wheel", 2),), 1))).masks  # noqa: B018
