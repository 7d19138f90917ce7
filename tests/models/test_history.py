"""A model that needs three rows, on a mass whose speed is hidden and whose force comes late."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bridge
import jaxwm
from jaxwm.cart.controllers import planner
from jaxwm.cart.declared import NOMINAL
from jaxwm.cart.models import true_model
from jaxwm.cart.world import run_cases
from jaxwm.data.dataset import Dataset
from jaxwm.data.normalizer import Normalizer
from jaxwm.data.trajectories import Trajectories
from jaxwm.evaluation.scored import EvaluationData
from jaxwm.models.base import model_family
from jaxwm.models.history import History
from jaxwm.models.unchanged import Unchanged
from jaxwm.ogbench.cube.controllers import Agent, Controller
from jaxwm.training.families import FAMILIES
from jaxwm.training.recipes import Phase, Recipe
from tests import toys
from tests.families import lagged

UNIT = Normalizer(np.zeros(1, np.float32), np.ones(1, np.float32))
EXACT = lagged.Lagged(np.float32([0, 0.05, 0.1, -0.8, 0, 0.7, 0])[:, None], UNIT, UNIT)
PLANNERS = [jaxwm.Cem(12), jaxwm.Mppi(12)]


def following(x, u):
    """From the positions and the forces so far."""
    return 1.7 * x[-1] - 0.8 * x[-2] + 0.05 * x[-3] + 0.1 * u[-3]


def simulate(start, forces):
    """From rest at `start`: [T] -> [T + 1]."""
    x, u = [start] * 3, [0, 0]
    for force in forces:
        u.append(force)
        x.append(following(x, u))
    return np.array(x[2:])


def episodes(count, seed):
    generator = np.random.default_rng(seed)
    forces = generator.uniform(-1, 1, (count, 60))
    states = [simulate(generator.uniform(-1, 1), each[:-1]) for each in forces]
    return Trajectories(
        *(np.float32(x).reshape(-1, 1) for x in (states, forces)), np.arange(count + 1) * 60
    )


def to_target(states, actions, target=0.5):
    return (states[:, 0] - target) ** 2


def test_it_is_trained_and_validated_from_its_history(monkeypatch):
    monkeypatch.setitem(FAMILIES, "lagged", lagged.FAMILY)
    dataset = Dataset("mass", "user", jaxwm.Schema.plain(1, 1), episodes(20, 0), episodes(3, 1))
    recipe = Recipe("fit", (Phase(1, 64, 3e-2, updates=1500),), weight_decay=0, ema_decay=0.9)
    figures = jaxwm.train(dataset, recipe, model="lagged").metadata["metrics"]
    assert figures["rollout_nmse"] < figures["unchanged_rollout_nmse"] / 1000
    with pytest.raises(jaxwm.InputError, match="needs 3 observed rows, and history is 2"):
        jaxwm.train(dataset, recipe, model="lagged", history=2)


def test_history_never_reaches_into_the_episode_before():
    log = np.arange(10.0)[:, None]
    states, actions = History.at(log, -log, np.array([4, 6]), np.array([0, 5]), np.full((2, 1), 99))
    assert states[..., 0].tolist() == [[2, 3, 4], [5, 5, 6]]
    assert actions[..., 0].tolist() == [[-2, -3], [99, -5]]


def test_models_of_different_contexts_are_scored_on_the_same_rows():
    data, mlp = episodes(2, 2), toys.random_mlp(1, 1)
    report = jaxwm.evaluate({"exact": EXACT, "mlp": mlp}, EvaluationData.of(data), horizon=10)
    exact, ours, unchanged = (model["rollout"]["mean"] for model in report["models"])
    assert exact < 1e-10 and (report["data"]["context"], report["data"]["windows"]) == (3, 96)
    now = np.r_[2:50, 62:110]
    rows, scale = now[:, None] + np.arange(10), np.ptp(data.states) / 2
    predictions = mlp.rollout(data.states[now], data.actions[rows]), data.states[now, None]
    expected = [np.mean(((p - data.states[rows + 1]) / scale) ** 2) for p in predictions]
    assert [ours, unchanged] == pytest.approx(np.array(expected), 1e-4)


@pytest.mark.parametrize("search", PLANNERS)
def test_a_plan_costs_what_it_says_and_its_controller_holds_the_target(search):
    past = [1.0, -1.0, 1.0, 1.0]
    seen = simulate(0.2, past)
    plan = search.plan(EXACT, to_target, seen[:, None], (-1, 1), past_actions=np.c_[past])
    future = simulate(0.2, [*past, *plan.actions[:, 0]])[5:]
    assert plan.cost == pytest.approx(np.square(future - 0.5).sum(), 1e-4)

    act, forces = search.controller(EXACT, to_target, (-1, 1)), []
    for _ in range(40):
        forces.append(act(simulate(-0.5, forces)[-1:]).item())
    assert np.abs(simulate(-0.5, forces)[-10:] - 0.5).max() < 0.05


def test_the_pure_step_under_jit_and_vmap_acts_as_the_wrapper_does():
    def controller():
        return PLANNERS[0].controller(EXACT, to_target, (-1, 1), replan_every=2, seed=3)

    seen, act = np.float32(np.random.default_rng(0).normal(0, 0.1, (2, 5, 1))), controller()

    def episode(observations):
        return jax.lax.scan(act.step, act.init(observations[0]), observations)[1]

    expected = [list(map(controller(), observations)) for observations in seen]
    np.testing.assert_allclose(jax.jit(jax.vmap(episode))(seen), expected, atol=1e-4)
    plans = jax.vmap(lambda x: PLANNERS[0].plan(EXACT, to_target, x, (-1, 1)).cost)(seen[:, 0])
    alone = PLANNERS[0].plan(EXACT, to_target, seen[1, 0], (-1, 1))
    assert float(plans[1]) == pytest.approx(float(alone.cost), 1e-4)


def test_the_environment_steps_from_rest_or_from_a_history():
    forces = np.random.default_rng(0).uniform(-1, 1, 9)
    truth = simulate(0.3, forces)
    later = {"starts": truth[None, :5, None], "past_actions": forces[None, :4, None]}
    for first, options in ((0, {"starts": [[0.3]]}), (4, later)):
        env = jaxwm.WorldModelEnv(EXACT, lambda *_: 0, bounds=(-1, 1), **options)
        states = [env.reset(seed=0)[0], *(env.step(force)[0] for force in forces[first:])]
        np.testing.assert_allclose(np.ravel(states), truth[first:], atol=1e-5)


@model_family
@dataclass(frozen=True, eq=False)
class Replaying(Unchanged):
    """Ignores the present, and works it out from the oldest of three rows and the actions since."""

    inner: jaxwm.WorldModel
    context = 3

    def start(self, states, actions):
        carry = self.inner.start(states[:, -3:-2], actions[:, :0])
        for index in (-2, -1):
            carry, _ = self.step(carry, actions[:, index], jnp.zeros((len(states), 0)))
        return carry

    def step(self, carry, action, noise):
        return self.inner.step(carry, action, noise)


def test_the_carts_beam_search_is_given_the_history():
    cart, starts = true_model(NOMINAL), [(1.0, 0.0), (-0.7, 0.0)]  # at rest, as is assumed
    plain, replaying = (
        run_cases(planner(model, 4, 4), starts, NOMINAL)
        for model in (cart, Replaying((2, 1), cart))
    )
    np.testing.assert_array_equal(replaying.forces, plain.forces)


def test_the_cube_planner_is_given_the_history(monkeypatch):
    mlp = bridge.load(bridge.pretrained("cube-single-mlp"))
    agent = Agent(
        Replaying(mlp.sizes, mlp), bridge.load_proposal(bridge.pretrained("cube-proposal"))
    )
    given, states = [], mlp.state_normalizer.offset + np.float32(np.arange(101)[:, None] / 1e3)
    monkeypatch.setattr(
        "jaxwm.ogbench.cube.controllers.best_choice", lambda *a: given.append(a[3]) or (0, 0)
    )
    controller = Controller("planner", agent, states[0], 0)
    actions = [controller.act(state) for state in states]  # a move lasts at most 100 steps
    np.testing.assert_array_equal(given[-1].states[0], states[-3:])
    np.testing.assert_array_equal(given[-1].actions[0], actions[-3:-1])
