"""What `auto` tries, what it keeps, and what it leaves on disk."""

import math
from dataclasses import replace
from pathlib import Path

import chex
import numpy as np
import pytest

import bridge
import jaxwm
from experiments import export
from jaxwm.auto import plan
from jaxwm.auto.kinds import with_a_kind_held_out
from jaxwm.auto.train import default_model
from jaxwm.auto.trials import Candidate, Trial, Trials
from jaxwm.families.linear import LinearModel, baseline_of
from jaxwm.models.network import MlpSizes
from jaxwm.progress import Progress
from jaxwm.training.recipes import Phase, Recipe
from tests import toys

pytestmark = pytest.mark.usefixtures("unoptimised")

MLP = Recipe(
    "small",
    (Phase(1, 128, 1e-2, updates=500),),
    "adamw",
    ema_decay=0.9,
    network=MlpSizes((24, 24, 24)),
)


def spring(seed, pace=1.0):
    generator = np.random.default_rng(seed)
    actions, states = (
        pace * generator.uniform(-1, 1, (100, 1)),
        [pace * generator.uniform(-1, 1, 2)],
    )
    for [push] in actions:
        x, v = states[-1]
        v += 0.1 * (2 * push - x - 2 * x**3 - 0.4 * v)
        states.append(np.array([x + 0.1 * v, v]))
    return np.array(states), actions


@pytest.fixture(scope="module")
def springs():
    return jaxwm.load_arrays([spring(seed) for seed in range(40)])


def planning(monkeypatch, recipe):
    finalists = [Candidate("mlp", recipe, 1)]
    monkeypatch.setattr(
        "jaxwm.auto.choose.make_plan", lambda *_: plan.Plan(finalists, ["Because."])
    )


def test_the_best_finalist_becomes_the_run_and_says_why(springs, monkeypatch):
    planning(monkeypatch, MLP)
    options = {"history": 1, "out": "run", "export": bridge.save}
    model = jaxwm.train(springs, **options)
    choice = model.metadata["metrics"]["choice"]
    assert choice[0].startswith("Chose the mlp") and choice[-1] == "Because."
    export.main(["run", "--out", "again.pt"])
    for file in ("run/world_model_best.pt", "again.pt"):
        chex.assert_trees_all_equal(stored := bridge.load(file), model)
        assert stored.metadata["metrics"]["choice"] == choice
        assert isinstance(baseline_of(stored), LinearModel)

    monkeypatch.setattr("jaxwm.auto.choose.make_plan", pytest.fail)  # the stored plan is used
    chex.assert_trees_all_equal(jaxwm.train(springs, **options), model)
    with pytest.raises(jaxwm.InputError, match="seed is 0 there and 1 here"):
        jaxwm.train(springs, seed=1, **options)
    assert default_model(True, "rollout", None, Path("run/finalists/mlp")) == "mlp"
    with pytest.raises(jaxwm.InputError, match="auto did not make"):
        jaxwm.train(springs, model="auto", out="run/finalists/mlp")


def test_a_finalist_that_diverges_leaves_the_linear_model(springs, monkeypatch):
    planning(monkeypatch, replace(MLP, phases=(Phase(1, 8, 1e30, updates=200),)))
    model = jaxwm.train(springs, history=1)
    assert isinstance(model, LinearModel)
    assert "The mlp model diverged in training." in model.metadata["metrics"]["choice"]


@pytest.mark.parametrize(
    ("errors", "families", "decay", "width"),
    [
        ({"mlp": 9, 0.3: 2, 40: 0.5}, ["latent"], 0.03, 40),
        ({"mlp": 3, 0.3: 0.5, 1.5: math.inf}, ["latent"], 0.3, 16),
        ({"mlp": 1.2, 0.3: 2}, ["mlp", "latent"], 0.03, 16),
    ],
)
def test_the_trials_decide_the_finalists(springs, monkeypatch, errors, families, decay, width):
    def run(self, label, candidate):
        recipe = candidate.recipe
        keys = ["mlp"] if candidate.family == "mlp" else [recipe.network.width, recipe.weight_decay]
        return Trial(candidate, next((errors[key] for key in keys if key in errors), 1.0), 1e-3)

    monkeypatch.setattr(Trials, "run", run)
    finalists, reasons = plan.make_plan(springs, "rollout", None, 0, 5.0, Progress())
    latent = finalists[-1]
    assert [each.family for each in finalists] == families and latent.history == 1
    assert (latent.recipe.weight_decay, latent.recipe.network.width) == (decay, width)
    assert latent.recipe.network.members == 4 and reasons[0].startswith("No history")


def test_a_short_budget_skips_trials_and_members(springs, monkeypatch):
    monkeypatch.setattr(
        Trials, "run", lambda self, label, c: Trial(c, 1.0 + 9 * (c.family == "mlp"), 1.0)
    )
    [latent], reasons = plan.make_plan(springs, "rollout", 1, 0, 1e-9, Progress())
    assert latent.recipe.network.members == 1 and reasons[0].startswith("There was no time")


def test_a_trial_is_scored_and_timed(springs):
    trial = Trials(springs, 1, 0, 0, Progress()).run("it", Candidate("mlp", MLP, 1))
    assert 0 < trial.error < 0.01 and 0 < trial.pace < math.inf


def test_a_whole_kind_of_episode_is_held_out_where_there_are_kinds(springs):
    assert with_a_kind_held_out(springs) is None
    episodes = [spring(seed, (0.01, 0.1, 0.1, 1, 1, 1)[seed % 6]) for seed in range(18)]
    shifted = with_a_kind_held_out(jaxwm.load_arrays(episodes, episodes[:1]))
    assert shifted.val.episodes == 6 and np.abs(shifted.val.actions).max() == pytest.approx(
        0.1, 0.01
    )


def test_who_gets_which_default():
    assert default_model(True, "quick", None, None) == "auto"
    assert default_model(True, "rollout", toys.random_ensemble(), None) == "ensemble"
    others = (False, "rollout"), (True, "reference"), (True, MLP)
    assert {default_model(*case, None, None) for case in others} == {"mlp"}


def test_one_held_out_run_does_not_decide_alone(monkeypatch):
    dataset, windows = jaxwm.load_arrays([spring(seed) for seed in range(10)]), []

    def train(data, *_, **options):
        windows.append((data.train.transitions, data.val.transitions))
        raise KeyboardInterrupt

    monkeypatch.setattr("jaxwm.auto.choose.train", train)
    with pytest.raises(KeyboardInterrupt):
        jaxwm.train(dataset, history=1)
    assert windows == [(900, 1000)]
