"""Training the diffusion model, the objects model and ensembles."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxwm.data.dataset import Dataset
from jaxwm.data.schema import Field, Offset, Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.families.diffusion.network import Architecture
from jaxwm.models.network import MlpSizes
from jaxwm.runs.train import train
from jaxwm.training.batches import Draws
from jaxwm.training.model_job import model_job
from jaxwm.training.recipes import Phase, Recipe
from tests import toys

SMALL = Architecture(width=16, layers=1, hidden=16, window=2, denoiser_width=32)


def pairs(before, actions, after):
    """Episodes of one transition each."""
    states = np.float32(np.stack([before, after], 1)).reshape(2 * len(before), -1)
    return Trajectories(states, np.float32(actions).repeat(2, 0), 2 * np.arange(len(before) + 1))


def test_samples_find_both_outcomes_where_the_mlp_averages_them():
    generator = np.random.default_rng(0)
    before, actions = generator.uniform(-0.2, 0.2, (2, 4000, 1))
    data = pairs(before, actions, before + generator.choice([-1, 1], before.shape))
    coin = Dataset("coin", "user", Schema.plain(1, 1), data, data.slice_episodes(0, 50))
    recipe = Recipe("coin", (Phase(1, 256, 1e-2, updates=1000),), ema_decay=0.9, robust_knee=None)
    recipe = replace(recipe, network=MlpSizes((8, 8, 8)))
    start, still = np.zeros((1, 1)), np.zeros((1, 1, 1))
    assert abs(train(coin, recipe).rollout(start, still).item()) < 0.2
    samples = (
        train(coin, replace(recipe, network=SMALL), model="diffusion")
        .sample(start, still, 400)
        .states
    )
    assert np.mean(abs(samples - 1) < 0.4) > 0.3 and np.mean(abs(samples + 1) < 0.4) > 0.3
    assert np.mean(abs(samples) < 0.4) < 0.18  # a normal of the same variance has 0.31 there


def test_a_joint_model_ignores_absent_dimensions_and_is_chosen_on_the_mean(dataset):
    parts = (replace(part, states=part.states[:, :2]) for part in (dataset.train, dataset.val))
    bare = Dataset("bare", "user", Schema(toys.SCHEMA.fields[:2], 1), *parts)
    job = model_job([dataset, bare], replace(toys.TINY, network=SMALL), "diffusion")
    params, first = toys.shaken(job.params, 0.1), job.data.first_rows[1]
    draws = Draws(np.array([3, first + 3, first + 9]), np.arange(3))
    littered = job.data.states.copy()
    littered[:, 2] = 5.0
    loss = jax.jit(job.stages[0].loss)
    before, after = (
        loss(params, job.data._replace(states=r), draws) for r in (job.data.states, littered)
    )
    assert before[0] != after[0] and (before[1:] == after[1:]).all()

    scores = job.validate(job.to_model(params))
    each = [scores["environments"][name]["rollout_nmse"] for name in ("pendulum", "bare")]
    assert scores[job.select_by] == pytest.approx(np.mean(each)) and each[0] != each[1]


def pushing(bodies, count, seed):
    """A tool that drags along every body that is near it."""
    generator = np.random.default_rng(seed)
    before, action = (
        generator.uniform(-1, 1, (count, 1 + bodies, 3)),
        generator.uniform(-1, 1, (count, 3)),
    )
    grip = np.exp(-np.square(before - before[:, :1]).sum(axis=2, keepdims=True))
    return pairs(before, action, before + 0.1 * grip * action[:, None])


def pushing_dataset(bodies):
    names = [f"body{index}" for index in range(bodies)]
    fields = tuple(Field(name, 3, "position") for name in ("tool", *names))
    offsets = tuple(Offset(name, "tool", 0.7) for name in names)
    schema = Schema(fields, 3, offsets, tuple((name,) for name in names))
    return Dataset(f"{bodies}", "user", schema, pushing(bodies, 3000, 0), pushing(bodies, 50, 1))


def test_an_objects_model_of_one_and_two_bodies_predicts_three():
    recipe = Recipe("push", (Phase(1, 64, 1e-2, updates=300),), "adamw", ema_decay=0.9)
    model = train([pushing_dataset(1), pushing_dataset(2)], recipe, model="objects")
    data = pushing(3, 200, 2)
    before, after = data.states[::2], data.states[1::2]
    predicted = model.rollout(before, data.actions[::2, None])[:, 0]
    assert np.square(predicted - after)[:, 3:].mean() < np.square(before - after)[:, 3:].mean() / 10
    swap = np.r_[:3, 9:12, 3:9]
    swapped = model.rollout(before[:, swap], data.actions[::2, None])[:, 0]
    np.testing.assert_allclose(swapped, predicted[:, swap], atol=1e-5)
