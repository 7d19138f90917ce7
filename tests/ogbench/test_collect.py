"""These run the real simulator, for a few episodes."""

import chex
import numpy as np
import pytest

from experiments import collect as command
from jaxwm.errors import InputError
from jaxwm.loading import load_files
from jaxwm.ogbench import play
from jaxwm.ogbench.collect import collect
from jaxwm.ogbench.play import episode_seeds, play_episode, stays_in_sight
from jaxwm.ogbench.schemas import task_schema
from jaxwm.ogbench.simulator import make_environment
from jaxwm.ogbench.tasks import TASKS
from jaxwm.progress import Progress

TASK = TASKS["cube-double"]


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    path = tmp_path_factory.mktemp("collected") / "play.npz"
    command.main(["--task", TASK.name, "--episodes", "3", "--workers", "2", "--out", str(path)])
    return path


def test_the_layout_is_ogbenchs_and_the_schema_describes_it(collected):
    with np.load(collected) as arrays:
        chex.assert_shape([arrays["observations"], arrays["actions"]], [(3003, 37), (3003, 5)])
        assert np.flatnonzero(arrays["terminals"]).tolist() == [1000, 2001, 3002]
        states, qpos = arrays["observations"], arrays["qpos"]
    dataset = load_files(collected)
    assert (dataset.name, dataset.source) == (TASK.name, "simulated")
    position = states[:, dataset.schema.columns("cube1.position")]
    np.testing.assert_allclose(position, (qpos[:, -7:-4] - [0.425, 0, 0]) * 10, atol=1e-5)
    np.testing.assert_array_equal(
        states[:, dataset.schema.columns("cube1.orientation")], qpos[:, -4:]
    )
    assert position[:, 2].max() > 1  # the oracle lifts it


def test_one_interrupted_worker_resumes_to_the_same_arrays(collected, tmp_path):
    def interrupt(activity, done, total):
        if done == 1:
            raise KeyboardInterrupt

    progress, out = Progress(), tmp_path / "again.npz"
    progress.advance = interrupt
    with pytest.raises(KeyboardInterrupt):
        collect(TASK, 3, out, workers=1, progress=progress)
    counts = []
    progress.advance = lambda activity, done, total: counts.append(done)
    collect(TASK, 3, out, workers=1, progress=progress)
    assert counts[0] >= 1 and list(tmp_path.iterdir()) == [out]
    with np.load(collected) as first, np.load(out) as second:
        np.testing.assert_equal(dict(first), dict(second))


def test_other_data_is_never_overwritten(collected):
    before = collected.read_bytes()
    collect(TASK, 3, collected)
    with pytest.raises(InputError, match="other data"):
        collect(TASK, 3, collected, seed=1)
    assert collected.read_bytes() == before


def test_no_two_episodes_share_a_seed():
    seeds = [
        episode_seeds(task, split, seed, episode)[0]
        for task in TASKS.values()
        for split in ("train", "val", "test")
        for seed in (0, 1, 11)
        for episode in range(20)
    ]
    assert len(set(seeds)) == len(seeds)


@pytest.mark.filterwarnings("ignore")
def test_a_puzzle_toggles_once_a_press_and_as_the_unchanged_environment_does():
    task = TASKS["puzzle-3x3"]
    episode, schema = play_episode(task, "val", 0, 0), task_schema(task)
    states, lights = episode["observations"], episode["button_states"]
    assert schema.sizes == (55, 5)
    np.testing.assert_array_equal(
        states[:, schema.columns("button8.state")].argmax(1), lights[:, 8]
    )
    toggled = np.diff(lights, axis=0).any(axis=1)
    assert 25 < toggled.sum() < 40 and np.diff(np.flatnonzero(toggled)).min() > 5

    environment = make_environment(task, mode="data_collection", terminate_at_goal=False)
    environment.reset(seed=episode_seeds(task, "val", 0, 0)[0])
    replayed = [environment.step(action)[4]["button_states"] for action in episode["actions"][:150]]
    np.testing.assert_array_equal(replayed, lights[1:151])


@pytest.mark.filterwarnings("ignore")
def test_a_scene_is_played_again_with_new_seeds_while_its_cube_gets_lost(monkeypatch):
    assert stays_in_sight(np.array([[0.4, 0.1, 0.02], [0.33, -0.35, 0.066]]))
    assert not stays_in_sight(np.array([[0.4, 0.3, 0.02]]))
    assert not stays_in_sight(np.array([[0.33, -0.35, 0.02]]))
    seen = []
    monkeypatch.setattr(play, "stays_in_sight", lambda cube: seen.append(cube) or len(seen) > 1)
    episode, schema = play_episode(TASKS["scene"], "val", 0, 1), task_schema(TASKS["scene"])
    assert len(seen) == 2 and not np.allclose(*seen)
    states = episode["observations"]
    cube = states[:, schema.columns("cube0.position")]
    np.testing.assert_allclose(cube, (seen[1] - [0.425, 0, 0]) * 10, atol=1e-5)
    for name in ("cube0.position", "button0.state", "drawer.position", "window.position"):
        assert np.ptp(states[:, schema.columns(name)], axis=0).max() > 0.9, name
