"""The Python examples in docs/ run as written, on freshly simulated episodes."""

import re
import shutil

import numpy as np
import pytest

import bridge
from jaxwm.auto.plan import Plan
from jaxwm.auto.trials import Candidate
from jaxwm.data.readers import read_trajectories
from jaxwm.errors import InputError
from jaxwm.models.network import MlpSizes
from jaxwm.ogbench.collect import collect
from jaxwm.ogbench.tasks import TASKS
from jaxwm.training import recipes
from jaxwm.training.families import FAMILIES
from tests import toys

SMALL = recipes.Recipe(
    "small", (recipes.Phase(1, 128, 1e-2, updates=600),), network=MlpSizes((48, 48, 48))
)


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    path = tmp_path_factory.mktemp("docs") / "val.npz"
    collect(TASKS["cube-single"], 2, path, split="val")
    return path


@pytest.fixture
def run_page(episodes):
    def run(name):
        shutil.copy(episodes, "val.npz")
        text, names = (toys.ROOT / "docs" / name).read_text(), {}
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
        return names

    return run


def test_each_misreading_of_the_output_is_worse_than_predicting_no_change(run_page):
    page = run_page("pytorch.md")
    right, *wrong = page["nmse"].values()
    unchanged = page["x"].diff(dim=0)[page["has_successor"]].square().mean()
    assert len(wrong) == 3 and min(wrong) > unchanged > 10 * right
    np.testing.assert_allclose(page["future"][0, 0], page["next_states"][0], atol=1e-5)


def test_the_pretrained_model_finds_the_cube_after_100_steps(run_page):
    ours, unchanged = (
        model["rollout"]["by_field"]["cube0.position"]["last_step"]["median"]
        for model in run_page("evaluation.md")["report"]["models"]
    )
    assert ours < 10 and unchanged > 100  # millimetres


def test_the_pretrained_model_stays_near_the_data_for_1000_steps(episodes):
    model, data = bridge.load(bridge.pretrained("cube-single-mlp")), read_trajectories(episodes)
    actions = data.actions.reshape(2, 1001, 5)[:, :1000]
    for starts in ([0, 1001], [1500, 500]):  # the second pair does not belong to the actions
        states = model.rollout(data.states[starts], actions)
        assert np.abs(model.state_normalizer.normalize(states)).max() < 3


def test_the_tutorial_swings_the_pendulum_up(run_page, monkeypatch):
    plan = Plan([Candidate("mlp", SMALL, 1)], [])
    monkeypatch.setattr("jaxwm.auto.choose.make_plan", lambda *_: plan)
    page = run_page("tutorial.md")
    assert page["state"][0] > 0.95 and abs(page["state"][2]) < 1
    assert page["ours"] < page["nothing_changes"] / 10


def test_a_new_family_trains_and_is_evaluated(run_page, monkeypatch):
    monkeypatch.setattr(FAMILIES, "data", dict(FAMILIES.data))
    linear, unchanged = (
        each["one_step"]["mean"] for each in run_page("families.md")["report"]["models"]
    )
    assert linear < unchanged / 10


def test_training_from_python(run_page, monkeypatch):
    monkeypatch.setitem(recipes.RECIPES, "rollout", toys.TINY)
    assert run_page("training.md")["future"].shape == (1, 100, 28)
    assert bridge.load("runs/mine/world_model_best.pt").sizes == (28, 5)


def test_the_pretrained_diffusion_model_follows_the_cube_in_both_frameworks(run_page):
    page = run_page("diffusion.md")
    np.testing.assert_allclose(*page["pair"], atol=1e-4)
    for name, truth in (("future", 100), ("mean", 100), ("later", 103)):
        assert np.linalg.norm(page[name][0, -1, 19:22] - page["states"][0, truth, 19:22]) < 0.15
    assert page["samples"].spread.max() > 0


def test_own_cart_implementation(run_page):
    result = run_page("cart.md")["result"]
    assert (result.own_model, len(result.of("own"))) == ("mine", 4)


def test_pretrained_names():
    assert bridge.load(bridge.pretrained("cube-double-mlp")).sizes == (37, 5)
    with pytest.raises(InputError, match=r"choose from .*cube-double-mlp"):
        bridge.pretrained("cube")
