"""Map coordinates, where float32 has steps of 0.25, give the results of the same data near zero."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import bridge
import jaxwm
from jaxwm.data.normalizer import Normalizer
from jaxwm.data.trajectories import Trajectories
from jaxwm.evaluation.scored import EvaluationData
from tests import toys

SHIFT = np.array([4_100_000.0, 0, 0])


def pair(model):
    offsets = np.float32([[0, 0, 0], SHIFT])
    scale = model.state_normalizer.scale
    return [replace(model, state_normalizer=Normalizer(offset, scale)) for offset in offsets]


@pytest.mark.parametrize("model", [toys.random_ensemble(), toys.random_diffusion()])
def test_rollouts_in_jax_and_torch(model):
    (near, far), (state, actions) = pair(model), toys.random_inputs(model)
    noise = np.zeros((4, 7, 3))
    bridge.save(far, "far.pt")
    with torch.no_grad():
        for each in (bridge.load("far.pt"), bridge.load_torch("far.pt")):
            states = np.asarray(each.rollout(state + SHIFT, actions, noise))
            np.testing.assert_allclose(
                states - SHIFT, near.rollout(state, actions, noise), atol=1e-4
            )


def test_scores_plans_and_the_environment():
    data, results = toys.pendulum(2, rows=20), []
    for model, shift in zip(pair(toys.random_mlp(gain=0.1)), (0 * SHIFT, SHIFT), strict=True):
        moved = Trajectories(data.states + shift, data.actions, data.bounds)
        report = jaxwm.evaluate(model, EvaluationData.of(moved), horizon=5)

        def cost(states, actions, goal):
            return (states[:, 0] - goal) ** 2

        options = {"bounds": (-1, 1), "cost_args": (shift[0] + 0.1,)}
        plan = jaxwm.Cem(5, 32, 1).plan(model, cost, moved.states[0], **options)
        act = jaxwm.Cem(5, 32, 1).controller(model, cost, **options)
        env = jaxwm.WorldModelEnv(model, lambda *_: 0, moved.states[:1], (-1, 1))
        stepped = env.step(act(env.reset(seed=0)[0]))[0] - shift
        scores = [each["rollout"]["mean"] for each in report["models"]]
        results.append([*scores, plan.cost, *stepped])
    np.testing.assert_allclose(*results, rtol=1e-3, atol=1e-5)
