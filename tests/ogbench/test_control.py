"""The pretrained planners in the real simulator."""

import json
import warnings
from dataclasses import replace
from pathlib import Path

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest

import bridge
from bridge.events import load_planner
from experiments import control
from jaxwm.loading import load_arrays
from jaxwm.models.network import MlpSizes
from jaxwm.ogbench.cube import scene
from jaxwm.ogbench.cube.controllers import Agent, Controller, rule_choice
from jaxwm.ogbench.cube.demonstrations import PROPOSAL, find_moves, train_proposal
from jaxwm.ogbench.disguise import Disguise
from jaxwm.ogbench.goals import random_case
from jaxwm.ogbench.outcomes import summarize
from jaxwm.ogbench.play import play_episode
from jaxwm.ogbench.protocol import Episode
from jaxwm.ogbench.schemas import task_schema
from jaxwm.ogbench.simulator import gl_environment
from jaxwm.ogbench.tasks import TASKS


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("control")
    options = "--task cube-double --episodes 1 --seed 7 --workers 1 --controllers planner nothing"
    control.main([*options.split(), "--out", str(out)])
    return out, json.loads((out / "report.json").read_text(), parse_constant=pytest.fail)


def test_the_planner_solves_all_five_goals_and_failures_are_listed(run):
    out, report = run
    assert [each["solved"] for each in report["controllers"]] == [5, 0]
    assert report["verdict"].startswith("The model helped")
    page = (out / "report.html").read_text()
    assert all(str(each["reset_seed"]) in page for each in report["episodes"][5:])


@pytest.mark.filterwarnings("ignore")
def test_replaying_the_traces_gives_the_reported_outcomes(run):
    import ogbench  # noqa: F401

    out, report = run
    traces, environment = np.load(out / "traces.npz"), gymnasium.make("cube-double-v0")
    ends = np.flatnonzero(traces["terminals"]) + 1
    parts = (np.split(traces[key], ends[:-1]) for key in ("observations", "actions"))
    for episode, states, actions in zip(report["episodes"], *parts, strict=True):
        environment.reset(seed=episode["reset_seed"], options={"task_id": episode["task_id"]})
        replayed, _, terminated, truncated, infos = zip(
            *map(environment.step, actions[:-1]), strict=True
        )
        assert (terminated[-1] or truncated[-1]) and infos[-1]["success"] == episode["success"]
        assert not actions[-1].any()
        # A reset leaves a random warm start in the solver, so only the last bits may differ at
        # first, and contacts enlarge that. The effector and cubes must stay within a millimetre.
        places = np.r_[12:15, 19:22, 28:31]
        np.testing.assert_allclose(np.array(replayed)[:, places], states[1:, places], atol=0.01)


def test_the_event_planner_solves_the_scene_and_its_page_shows_the_locks(tmp_path):
    options = "--task scene --episodes 1 --seed 7 --workers 1 --controllers events"
    control.main([*options.split(), "--out", str(tmp_path)])
    report = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert report["controllers"][0]["solved"] == 5
    assert set(report["settings"]["simulator"]) == {"ogbench", "mujoco"}
    assert len(report["story"]["events"][0]["plan"]) == 8  # the fewest that the last goal takes
    page = (tmp_path / "report.html").read_text()
    assert "button0 while column 28 is 1" in page and "button1 while column 32 is 1" in page


@pytest.mark.parametrize("task", TASKS.values(), ids=list(TASKS))
def test_each_task_has_a_pretrained_event_planner_that_found_its_things(task):
    planner = load_planner(bridge.pretrained(f"{task.name}-events"))
    found, sliders = planner.describe(), 2 * (task.name == "scene")
    assert planner.sizes == task_schema(task).sizes and found["hand"]["axes"] == [12, 13, 14]
    assert len(found["things"]) == len(found["operators"]) == task.cubes + task.buttons + sliders


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--task scene --controllers rule", "is for the cube tasks"),
        ("--task scene --disguise 1", "needs --retrain"),
        ("--task scene --model a.pt", "takes --planner"),
        ("--controllers rule --planner a.pt", "add the controller events"),
        ("--task scene --planner {cube-single-events}", "states of 28"),
        ("--task scene --planner {cube-single-mlp}", "not an event planner"),
    ],
)
def test_options_that_do_not_suit_the_controllers_are_refused(options, message):
    words = [str(bridge.pretrained(w[1:-1])) if w[0] == "{" else w for w in options.split()]
    with pytest.raises(SystemExit, match=message):
        control.main(words)


def test_random_goals_differ_from_their_starts_and_can_be_reached():
    cells = np.argwhere(np.ones((4, 4)))
    presses = (np.abs(cells[:, None] - cells).sum(axis=2) <= 1).astype(int)
    every = (np.arange(2**16)[:, None] >> np.arange(16) & 1) @ presses % 2  # a sixteenth of all
    for seed in range(8):
        case = random_case(TASKS["puzzle-4x4"], seed)
        flips = case["init_button_states"] ^ case["goal_button_states"]
        assert flips.any() and (every == flips).all(axis=1).any()
        case = random_case(TASKS["cube-quadruple"], seed)
        assert not np.allclose(case["init_xyzs"], case["goal_xyzs"], atol=0.04)
        for cubes in (case["init_xyzs"], case["goal_xyzs"]):
            apart = cubes[:, None] - cubes
            assert np.sort(np.linalg.norm(apart, axis=2))[:, 1].min() > 0.0399
            on_another = np.isclose(apart, [0, 0, 0.04]).all(axis=2).any(axis=1)
            assert (on_another | np.isclose(cubes[:, 2], 0.02)).all()


def test_a_disguise_hides_the_columns_and_gives_the_true_actions_back(dataset):
    disguise = Disguise.draw(dataset.train, 0)
    hidden, true = disguise.dataset(dataset).train, dataset.train
    assert not np.allclose(hidden.states.std(axis=0), true.states.std(axis=0), rtol=0.5)
    np.testing.assert_allclose(disguise.actions.undone(hidden.actions), true.actions, atol=1e-4)
    noise = (disguise.states.undone(hidden.states) - true.states) / true.states.std(axis=0)
    np.testing.assert_allclose(noise.std(axis=0), 0.01, rtol=0.15)


@pytest.mark.parametrize(
    ("platform", "variable", "chosen"),
    [
        ("linux", "", "egl"),
        ("linux", "DISPLAY", None),
        ("linux", "MUJOCO_GL", None),
        ("darwin", "", None),
    ],
)
def test_opengl_is_chosen_only_on_linux_without_a_screen(monkeypatch, platform, variable, chosen):
    with monkeypatch.context() as patch:
        for name in ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"):
            patch.setenv(name, "set" if name == variable else "")
        patch.setattr("sys.platform", platform)
        assert gl_environment().get("MUJOCO_GL") == chosen


def test_a_model_of_another_task_and_a_file_of_another_kind_are_refused():
    single = str(bridge.pretrained("cube-single-mlp"))
    for option, message in [("--model", "states of 28"), ("--proposal", "not an action proposal")]:
        with pytest.raises(SystemExit, match=message):
            control.main(["--task", "cube-double", option, single])


def test_the_rule_unstacks_parks_and_builds_from_the_bottom():
    left, right, above = np.array([[0, -1, 0.2], [0, 1, 0.2], [0, 0, 0.4]])
    far = np.array([[1, 2, 0.2], [-1, 2, 0.2]])
    assert rule_choice(np.array([left, left + above]), far) == 1
    assert rule_choice(far, np.array([left + above, left])) == 1
    assert rule_choice(np.array([left, right]), np.array([right, left])) in (2, 3)
    assert rule_choice(np.array([left, left + above]), np.array([right, right + above])) == 3


def test_cem_acts_within_bounds_and_counts_its_calls():
    model = bridge.load(bridge.pretrained("cube-single-mlp"))
    agent, state = Agent(model, None), np.asarray(model.state_normalizer.offset)
    controller = Controller("cem", agent, state + 1, 0)
    actions = np.array([controller.act(state) for _ in range(6)])
    assert 0.1 < np.abs(actions).max() <= 1
    assert controller.model_calls == 2 * agent.cem.model_calls


def test_a_tipped_cube_is_described_as_the_upright_one_it_looks_like():
    from scipy.spatial.transform import Rotation

    turn = Rotation.from_euler("xz", [90, 20], degrees=True).as_quat(scalar_first=True)
    state = jnp.zeros(28).at[22:26].set(turn)
    np.testing.assert_allclose(scene.stood_up(state)[26:], np.sin(np.radians([70, 20])), atol=1e-4)


def test_moves_are_found_in_play_data_and_a_proposal_learns_them():
    with warnings.catch_warnings(action="ignore"):
        episode = play_episode(TASKS["cube-double"], "val", 0, 0)
    places, moves = scene.positions(episode["observations"]), [*find_moves(episode["observations"])]
    assert 7 <= len(moves) <= 11
    for begin, end, cube, rest in moves:
        assert places[begin:end, cube, 2].max() > 1 and places[rest, cube, 2] < 0.65

    phase = replace(PROPOSAL.phases[0], batch=64, updates=300)
    recipe = replace(
        PROPOSAL, phases=(phase,), network=MlpSizes((128,)), optimizer="adamw", ema_decay=0.9
    )
    train_proposal(load_arrays(episode, episode), recipe, out=Path("run"), export=bridge.save)
    proposal = bridge.load_proposal("run/world_model_best.pt")
    assert proposal.metadata["metrics"]["action_nmse"] < 0.8


def test_the_verdict_says_so_when_the_rule_is_as_good():
    def episodes(name, solved):
        steps = [np.zeros((50 if index < solved else 99, 5)) for index in range(40)]
        return [
            Episode(name, index % 5 + 1, index, index < solved, actions, actions, 1, 0, 1.0, [])
            for index, actions in enumerate(steps)
        ]

    report = summarize(episodes("planner", 39) + episodes("rule", 40) + episodes("random", 20))
    rule, random = (each["success"] for each in report["comparisons"])
    assert rule["interval"][0] < 0 < rule["interval"][1]
    assert 0.25 < random["interval"][0] < random["difference"] == 0.475
    assert report["verdict"].startswith("The model added nothing over: rule.")
