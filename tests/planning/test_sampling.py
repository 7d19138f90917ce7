from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import pytest

from jaxwm import Cem, InputError, Mppi
from jaxwm.cart.declared import NOMINAL
from jaxwm.cart.models import collect_transitions, fit_regression
from jaxwm.cart.world import run_cases
from jaxwm.models.base import Prediction, model_family
from jaxwm.models.unchanged import Unchanged

SMALL = {"horizon": 12, "samples": 64}


@pytest.fixture(params=[Cem(**SMALL), Mppi(**SMALL)], ids=["cem", "mppi"])
def planner(request):
    return request.param


def to_the_origin(states, actions):
    return states[:, 0] ** 2 + 0.1 * states[:, 1] ** 2


def test_the_cart_is_brought_to_rest_within_the_force_limits(planner):
    model = fit_regression(collect_transitions("wide"))
    act, forces = planner.controller(model, to_the_origin, (-2, 1.5)), []

    def control(states):
        forces.append(act(states[0]))
        return forces[-1]

    position, speed = run_cases(control, np.array([[0.8, 0.0]]), NOMINAL).states[0, -1]
    assert abs(position) < 0.2 and abs(speed) < 0.3
    assert -2 <= min(forces) < -1.5 and max(forces) <= 1.5


@model_family
@dataclass(frozen=True, eq=False)
class Cliff(Unchanged):
    """The state is the last action. Above 0.5 it is not a number, and doubt grows with it."""

    def step(self, carry, action, noise):
        return carry, Prediction(jnp.where(action > 0.5, jnp.nan, action), jnp.exp(action[:, 0]))

    def unroll(self, carry, actions, noise):
        return super(Unchanged, self).unroll(carry, actions, noise)


def upwards(states, actions):
    return -actions[:, 0]  # it never looks at the states, and is best where they are not finite


def test_rollouts_that_are_not_finite_rank_last_and_doubt_can_be_penalised(planner):
    planner, model = replace(planner, horizon=1), Cliff((1, 1))
    assert 0.4 < planner.plan(model, upwards, [0], (-1, 1)).actions.item() <= 0.5
    hopeless = planner.plan(model, upwards, [0], (0.6, 1))
    assert hopeless.cost == np.inf and 0.6 <= hopeless.actions.item() <= 1
    wary = replace(planner, uncertainty_penalty=2.0).plan(model, upwards, [0], (-1, 1))
    assert wary.actions.item() == pytest.approx(np.log(0.5), abs=0.1)


def test_bad_settings_are_refused():
    with pytest.raises(InputError, match="needs an ensemble"):
        Cem(uncertainty_penalty=1).plan(Unchanged((1, 1)), upwards, [0], (-1, 1))
    with pytest.raises(InputError, match="bounds must be finite"):
        Cem().plan(Unchanged((1, 1)), upwards, [0], (-np.inf, 1))
    with pytest.raises(InputError, match=r"needs a state \[1\]"):
        Cem().plan(Unchanged((1, 1)), upwards, [0, 0], (-1, 1))
