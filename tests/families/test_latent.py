"""The latent and the linear family, on systems whose state is not what the sensors show."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.signal import lfilter

import bridge
import jaxwm
from jaxwm.data.geometry import difference
from jaxwm.families.latent.learner import LatentSizes
from jaxwm.families.latent.start import survey, unread_of
from jaxwm.families.linear import baseline_of, fit_linear
from jaxwm.training.model_job import model_job
from jaxwm.training.recipes import Phase
from tests import toys
from tests.families import contract, systems

SMALL = replace(
    jaxwm.recipe_for("latent", "quick"),
    phases=(Phase(50, 16, 1e-2, updates=1500),),
    weight_decay=0.03,
    network=LatentSizes(width=12, members=1),
)


@pytest.fixture(scope="module")
def rig():
    return jaxwm.load_arrays([systems.PanTilt.log(seed) for seed in range(20)])


@pytest.fixture(scope="module")
def learned(rig):
    return jaxwm.train(rig, SMALL, model="latent", history=8)


@pytest.fixture(scope="module")
def fresh():
    states, actions = map(
        np.array, zip(*(systems.PanTilt.log(s, 110) for s in range(90, 98)), strict=True)
    )
    return states[:, :11], actions, states[:, 11:]


def test_it_halves_the_linear_models_error_on_every_column(rig, learned, fresh):
    seen, actions, truth = fresh
    ours, linear = (
        np.sqrt(
            np.square(difference(m.rollout(seen, actions), truth, rig.schema.geometry)).mean((0, 1))
        )
        for m in (learned, baseline_of(learned))
    )
    assert learned.context <= 8 and (ours < linear / 2).all() and ours[:2].max() < 0.1


def test_angles_stay_in_their_range_and_the_sign_of_a_quaternion_changes_nothing(learned, fresh):
    seen, actions, _ = fresh
    flipped = seen.copy()
    flipped[:, :-1:2, 2:] *= -1
    flipped[:, 1::2, 0] += 2 * np.pi
    states = np.asarray(learned.rollout(seen, actions))
    np.testing.assert_allclose(
        learned.rollout(flipped, actions)[..., 1:], states[..., 1:], atol=1e-3
    )
    np.testing.assert_allclose(np.linalg.norm(states[..., 2:], axis=2), 1, atol=1e-5)
    assert np.abs(states[..., 0]).max() <= np.pi + 1e-5


def test_torch_agrees_where_columns_turn(learned, fresh):
    bridge.save(learned, "model.pt")
    theirs = bridge.load_torch("model.pt").requires_grad_(False).rollout(*fresh[:2])
    np.testing.assert_allclose(theirs, learned.rollout(*fresh[:2]), atol=1e-3)


def test_cem_holds_a_target_across_the_seam_from_late_and_noisy_readings(learned):
    target, rig = np.array([3.1, 0.4]), systems.PanTilt(100)
    rig.angles[0] = -2.5

    def cost(states, actions):
        return 2 - jax.numpy.cos(states[:, :2] - target).sum(axis=1)

    act, reading, misses = jaxwm.Cem(20, 128).controller(learned, cost, (-1, 1)), rig.read(), []
    for _ in range(100):
        reading = rig.step(act(reading))
        misses.append(systems.wrap(rig.angles - target))
    assert np.abs(misses[60:]).max() < 0.06


def test_a_lightly_damped_structure_gets_the_large_state_that_it_needs():
    pushes = np.random.default_rng(0).normal(size=6000)
    modes = (
        lfilter([0, 1], [1, -1.98 * np.cos(w), 0.9801], pushes) for w in np.linspace(0.2, 2.6, 6)
    )
    found = survey(jaxwm.load_arrays([(sum(modes)[:, None], pushes[:, None])]), None, ())
    assert found.simplest(1.1).order >= 11 and min(found.scores) < 0.01


def test_a_wrapping_angle_is_predicted_as_well_as_the_same_angle_unwrapped():
    def spun(seed):
        generator = np.random.default_rng(seed)
        pushes = systems.held(generator, 100, 1, hold=5)
        speed = lfilter([0, 0.2], [1, -0.98], pushes[:, 0])
        return np.c_[systems.wrap(generator.uniform(-3, 3) + 0.1 * speed.cumsum()), speed], pushes

    model = fit_linear(jaxwm.load_arrays([spun(seed) for seed in range(40)]), 1)
    states, pushes = spun(99)
    predicted = model.rollout(states[:1], pushes[None, :-1])[0]
    assert np.degrees(np.abs(systems.wrap(predicted[:, 0] - states[1:, 0]))).max() < 0.5


def test_a_level_that_does_not_matter_is_not_read_but_one_with_end_stops_is():
    dataset = jaxwm.load_arrays([systems.rover(seed) for seed in range(30)])
    assert unread_of(dataset) == (0, 1)
    job = model_job([dataset], SMALL, "latent")
    model, (states, actions) = job.to_model(toys.shaken(job.params, 0.1)), systems.rover(99, 50)
    here, moved, slid = (
        model.rollout(states[:1] + shift, actions[None]) - np.array(shift)
        for shift in ([0, 0, 0], [4, -4, 0], [0, 0, 0.5])
    )
    assert np.abs(moved - here).max() < 1e-4 < 1e-2 < np.abs(slid - here).max()


def test_a_log_with_no_actions_keeps_the_contract_and_its_run_folder():
    waves = [np.sin(0.2 * np.arange(200) + phase)[:, None] for phase in range(10)]
    dataset = jaxwm.load_arrays([(wave, np.zeros((200, 0))) for wave in waves])
    model = jaxwm.train(dataset, toys.TINY, model="linear", out="run")
    np.testing.assert_allclose(
        model.rollout(waves[0][None, :60], np.zeros((1, 199, 0)))[0], waves[0][60:], atol=0.01
    )
    assert jaxwm.train(dataset, toys.TINY, model="linear", out="run").metadata == model.metadata
    contract.the_export_round_trips_and_torch_agrees(model)
