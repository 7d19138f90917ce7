from dataclasses import FrozenInstanceError, replace

import jax.numpy as jnp
import numpy as np
import pytest
import torch

from experiments.benchmark.baselines import cart as baselines
from jaxwm.cart import controllers, models, results, studies
from jaxwm.cart.declared import CHANGED, NOMINAL, PROBES, SCHEDULE, STARTS, CartRecipe
from jaxwm.cart.lab import Lab, Own
from jaxwm.cart.models import FunctionModel, collect_transitions, fit_model, fit_regression
from jaxwm.cart.verdict import Tally, judge, verdict
from jaxwm.cart.world import run_cases
from jaxwm.errors import InputError

DEFAULT = CartRecipe()


@pytest.fixture(scope="module")
def result():
    return Lab().compare()


def test_96_nominal_transitions_within_the_coverage():
    narrow, wide = collect_transitions("narrow"), collect_transitions("wide")
    assert len(narrow.forces) == len(wide.forces) == 96
    assert abs(narrow.states).max() <= 0.2 and abs(wide.states).max() > 1.5
    np.testing.assert_array_equal(wide.next_states, NOMINAL.step(wide.states, wide.forces))


def test_the_affine_fit_is_least_squares_and_the_quadratic_one_is_exact():
    data = collect_transitions("wide")
    design = np.column_stack([np.ones(96), data.states, data.forces])
    residuals = (
        fit_regression(data).rollout(data.states, data.forces[:, None, None])[:, 0]
        - data.next_states
    )
    assert abs(residuals).max() > 1e-3 and abs(design.T @ residuals).max() < 1e-4
    exact = fit_regression(data, quadratic=True)
    np.testing.assert_allclose(exact.weights, models.true_model(NOMINAL).weights, atol=1e-12)
    assert results.Forecast.of(models.true_model(CHANGED)).rollout_error(CHANGED) < 1e-12


def test_data_that_cannot_determine_the_fit_is_named():
    data = collect_transitions("wide")
    with pytest.raises(InputError, match="force does not vary"):
        fit_regression(data._replace(forces=-2 * data.states[:, 0]))
    with pytest.raises(InputError, match="these 3 transitions cannot"):
        fit_regression(models.Transitions(*(part[:3] for part in data)))


def test_the_two_prediction_results_worked_by_hand():
    frozen = results.Forecast.of(FunctionModel(lambda states, forces: states, traceable=True))
    steps = [0.1 * (v + 0.1 * (u - 0.2 * v - 0.6 * v * abs(v))) for _, v, u in PROBES]
    assert frozen.one_step_error(NOMINAL) == pytest.approx(np.abs(steps).mean())
    x = v = 0
    for force in SCHEDULE:
        v += 0.1 * (force / 1.4 - 0.35 * v - 0.6 * v * abs(v))
        x += 0.1 * v
    assert (len(SCHEDULE), set(SCHEDULE)) == (12, {1, -1})
    assert frozen.rollout_error(CHANGED) == pytest.approx(x)


def test_two_starts_by_two_worlds_with_calls_counted_and_no_refit(result):
    cases = [(e.start, e.world.mass, e.world.drag) for e in result.of("planner")]
    worlds = ((1, 0.2), (1.4, 0.35))
    assert cases == [(start, *world) for world in worlds for start in STARTS["development"]]
    assert {e.model_calls for e in result.of("planner")} == {20 * (5 + 25 + 40 + 40)}
    assert {e.model_calls for e in result.of("feedback")} == {0}
    # In the changed world, each force is the nominal fit's answer to the observed state alone.
    weights = fit_regression(collect_transitions("wide")).weights
    episode = result.of("planner")[-1]
    observed = episode.traces().states[0, :-1]
    assert baselines.plan_in_python(weights, observed, 4, 8).tolist() == list(episode.forces)


def test_the_planner_takes_the_same_actions_as_both_baselines():
    model, states = fit_model(DEFAULT), np.random.default_rng(0).uniform(-1, 1, (1101, 2))
    forces = controllers.planner(model, 6, 8)(states).forces
    assert len(set(forces)) == 5
    np.testing.assert_array_equal(forces, baselines.plan_in_numpy(model.weights, states, 6, 8))
    np.testing.assert_array_equal(forces, baselines.plan_in_python(model.weights, states, 6, 8))


def test_a_model_that_predicts_nan_fails_its_cases():
    broken = models.RegressionModel(np.full((5, 2), np.nan))
    result = Lab().compare(own=Own("broken", broken))
    assert [(e.forces, e.success) for e in result.of("planner")] == [((None,), False)] * 4
    assert "Reject planning" in verdict(result).text


def test_tuning_and_studies_never_run_a_reserved_start(monkeypatch):
    starts = set()

    def spy(controller, some, world):
        starts.update(map(tuple, some))
        return run_cases(controller, some, world)

    for module in (controllers, results, studies):
        monkeypatch.setattr(module, "run_cases", spy)
    assert controllers.tune_gains() == DEFAULT.gains
    assert starts == set(STARTS["development"])
    best = min(studies.sweep(DEFAULT), key=lambda row: (-row["successes"], row["cost"]))
    assert (best["coverage"], best["horizon"]) == (DEFAULT.coverage, DEFAULT.horizon)
    studies.success_map(DEFAULT), studies.model_study(DEFAULT), Lab().transfer()
    assert len(starts) > 100 and not starts & set(STARTS["reserved"])
    with pytest.raises(InputError, match="reserved start"):
        Lab().compare([STARTS["reserved"][0]])


def test_editing_the_recipe_relabels_nothing_and_a_short_horizon_is_rejected(result):
    lab = Lab()
    lab.compare()
    lab.set_recipe(replace(DEFAULT, horizon=1))
    myopic = lab.compare()
    assert lab.project.results == (result, myopic) and result.recipe == DEFAULT
    assert not all(e.success for e in myopic.episodes) and len(myopic.episodes) == 12
    assert verdict(myopic).text.startswith("Reject planning")
    with pytest.raises(FrozenInstanceError):
        result.recipe = myopic.recipe


@pytest.mark.parametrize(
    ("successes", "cost", "helps"), [(3, 99, True), (1, 1, False), (2, 9, True), (2, 9.9, False)]
)
def test_successes_decide_the_verdict_before_cost(successes, cost, helps):
    assert judge(Tally(4, successes, cost, 100), Tally(4, 2, 10, 0)).planning_helps is helps
    assert not judge(Tally(4, 0, 1, 100), Tally(4, 0, 10, 0)).planning_helps


@pytest.mark.parametrize("library", [np, torch, jnp], ids=["numpy", "torch", "jax"])
def test_own_implementations_run_through_the_same_evaluator(library, result):
    def dynamics(states, forces):
        x, v, u = (library.asarray(column) for column in (states[:, 0], states[:, 1], forces))
        v = v + 0.1 * (u - 0.2 * v - 0.6 * v * abs(v))
        return library.stack([x + 0.1 * v, v], 1)

    def controller(states):
        return library.clip(library.asarray(-16 * states[:, 0] - 6.5 * states[:, 1]), -2, 2)

    own = Lab().compare(own=Own("mine", FunctionModel(dynamics, library is jnp), controller))
    assert own.forecast.rollout_error(NOMINAL) < 1e-12
    assert [e.cost for e in own.of("planner")[:2]] == pytest.approx(
        [e.cost for e in result.of("ceiling")[:2]]
    )
    assert [e.cost for e in own.of("own")] == pytest.approx([e.cost for e in result.of("feedback")])


def test_transfer_cases_are_other_worlds_and_starts(result):
    transfer = Lab().transfer()
    for part in ("world", "start"):
        cases = [{getattr(e, part) for e in each.episodes} for each in (transfer, result)]
        assert not set.intersection(*cases)
    assert transfer.forecast == result.forecast
