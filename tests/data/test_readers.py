import os
import warnings

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer

import jaxwm
from jaxwm.data import readers
from jaxwm.data.layouts import from_arrays, from_episodes
from jaxwm.data.log import Log
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError
from jaxwm.ogbench.catalogue import dataset_named
from tests import toys

DATA = toys.pendulum(3, rows=5)
CLEAN = toys.arrays_of(DATA)


def episodes_of(data):
    parts = (data.slice_episodes(index, index + 1) for index in range(data.episodes))
    return [(part.states, part.actions[:-1]) for part in parts]


def assert_same(found, data):
    found = found.trajectories() if isinstance(found, Log) else found
    expected = from_arrays(toys.arrays_of(data)).trajectories()
    for name in ("states", "actions", "bounds"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
    assert found.fingerprints == data.fingerprints


def d4rl(data):
    """A row per transition. Odd episodes end in a terminal, and even ones in a timeout."""
    rows = data.window_starts(1)
    last, odd = np.isin(rows + 2, data.bounds), data.episode_of(rows) % 2 == 1
    return {
        "observations": data.states[rows],
        "actions": data.actions[rows],
        "next_observations": data.states[rows + 1],
        "terminals": last & odd,
        "timeouts": last & ~odd,
    }


@st.composite
def logs(draw):
    lengths = draw(st.lists(st.integers(2, 6), min_size=1, max_size=5))
    generator = np.random.default_rng(draw(st.integers(0, 99)))
    shapes = ((sum(lengths), draw(st.integers(1, 3))) for _ in range(2))
    return Trajectories(
        *(generator.random(s, np.float32) for s in shapes), np.cumsum([0, *lengths])
    )


@given(
    logs(),
    st.sampled_from([bool, int, float]),
    st.sampled_from([np.float32, np.float64]),
    st.booleans(),
)
def test_every_layout_gives_the_same_trajectories(data, flag_type, number_type, as_column):
    raw, transitions = toys.arrays_of(data), d4rl(data)
    ends = raw["terminals"]
    layouts = [
        raw,
        raw | {"terminals": np.append(ends[:-1], False)},
        raw | {"terminals": 0 * ends, "timeouts": ends},
        raw | {"actions": np.where(ends[:, None], np.nan, data.actions)},
        raw | {"valids": ~ends, "terminals": ends | np.roll(ends, -1)},
        transitions,
        {key: transitions[key] for key in ("observations", "actions", "next_observations")},
    ]
    for arrays in layouts:
        saved = {
            key: values.astype(number_type)
            if values.ndim == 2
            else values.astype(flag_type).reshape((-1, 1) if as_column else -1)
            for key, values in arrays.items()
        }
        assert_same(from_arrays(saved), data)
    assert_same(from_episodes(episodes_of(data)), data)
    as_lists = [{"observations": s.tolist(), "actions": a.tolist()} for s, a in episodes_of(data)]
    assert_same(from_episodes(as_lists), data)


@pytest.mark.parametrize("compact", [False, True])
def test_ogbenchs_own_loader_gives_layouts_that_read_alike(compact):
    with warnings.catch_warnings(action="ignore"):
        from ogbench.utils import load_dataset

    toys.save_npz("raw.npz", DATA)
    assert_same(from_arrays(load_dataset("raw.npz", compact_dataset=compact)), DATA)


def test_a_reset_stored_as_a_successor_is_never_learned():
    arrays = d4rl(DATA)
    arrays["next_observations"] = np.roll(arrays["observations"], -1, axis=0)
    arrays["next_observations"][-1] = DATA.states[-1]
    found = from_arrays(arrays).trajectories()
    assert found.episode_steps.tolist() == [3, 3, 4]


@pytest.mark.parametrize(
    "change",
    [
        {"observations": np.asfortranarray(DATA.states, ">f8")},
        {"actions": DATA.actions[:, 0]},
        {"notes": np.array([{"never": "read"}])},
        {key: values.reshape(3, 5, -1) for key, values in CLEAN.items()},
    ],
)
def test_ordinary_differences_in_a_file(tmp_path, change):
    np.savez_compressed(tmp_path / "my logs é.npz", **CLEAN | change)
    assert_same(readers.read_trajectories(tmp_path / "my logs é.npz"), DATA)


def test_hdf5(tmp_path):
    path = tmp_path / "my logs é.hdf5"
    with h5py.File(path, "w") as file:
        for key, values in (d4rl(DATA) | {"infos/qpos": np.zeros(3)}).items():
            file.create_dataset(key, data=values, compression="gzip")
    assert_same(readers.read_trajectories(path), DATA)
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        for key in CLEAN:
            file.create_dataset(key, (10**10, 1), "f4", chunks=True)
    with pytest.raises(InputError, match="exceed the limit"):
        readers.read_trajectories(tmp_path / "huge.h5")
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="cut short"):
        readers.read_trajectories(path)


@pytest.mark.filterwarnings("ignore")
def test_minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    flags = {"rewards": [0.0] * 4, "terminations": [False] * 4, "truncations": [False] * 4}
    buffers = [
        EpisodeBuffer(observations={"b": s[:, 2:], "a": s[:, :2]}, actions=a, infos={}, **flags)
        for s, a in episodes_of(DATA)
    ]
    one, two = (gymnasium.spaces.Box(-9, 9, (size,)) for size in (1, 2))
    spaces = {"observation_space": gymnasium.spaces.Dict(a=two, b=one), "action_space": one}
    minari.create_dataset_from_buffers("toys/pendulum-v0", buffers, **spaces)
    for name in ("minari:toys/pendulum-v0", "toys/pendulum-v0"):
        assert jaxwm.load_files(name, name).train.fingerprints == DATA.fingerprints
    (tmp_path / "toys/pendulum-v0/data/metadata.json").write_text('{"env_spec": "{}"}')
    with pytest.raises(InputError, match="does not record its observation and action spaces"):
        jaxwm.load_files("minari:toys/pendulum-v0")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("code was run",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": None, "action": DATA.actions}, "no 'actions' array; rename 'action'"),
        (
            {"observations": None, "obs": DATA.states},
            "--states NAME.*holds: actions, terminals, obs",
        ),
        ({"actions": DATA.actions[:-1]}, "15 rows of 'observations', and 14 of 'actions'"),
        ({"observations": np.full((15, 2), 1e300)}, r"'observations\[0\]' has no finite number"),
        ({"observations": np.zeros((15, 4, 4, 3))}, "look like pixels"),
        ({"observations": np.array([Trap()] * 15)}, "'observations' must hold numbers, not Python"),
        ({"terminals": np.arange(15)}, "0 or 1, but is 2.0 at row 2"),
        ({"terminals": np.ones(15)}, "no transitions"),
    ],
)
def test_bad_arrays_are_named(tmp_path, change, message):
    arrays = {name: array for name, array in (CLEAN | change).items() if array is not None}
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=rf"bad\.npz.*{message}"):
        jaxwm.load_files(tmp_path / "bad.npz")
    assert not (tmp_path / "code was run").exists()


def test_bad_episodes_are_named():
    good = episodes_of(DATA)
    for bad, message in [
        ((good[0][0], good[0][1][:2]), "unequal lengths"),
        ((good[0][0][:, :2], good[0][1]), "widths"),
        (([[1, 2], [3]], [0]), "differ in length"),
    ]:
        with pytest.raises(InputError, match=f"episode 3.*{message}"):
            jaxwm.load_arrays([*good, bad])


def test_truncated_missing_and_oversized_files(tmp_path, monkeypatch):
    path = toys.save_npz(tmp_path / "data.npz", DATA)
    with pytest.raises(InputError, match="cannot read"):
        readers.read_trajectories(tmp_path / "absent.npz")
    monkeypatch.setattr(readers.base, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="exceed the limit"):
        readers.read_trajectories(path)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="not a readable"):
        readers.read_trajectories(path)


def test_any_cached_ogbench_dataset_loads_by_name(tmp_path):
    with pytest.raises(InputError, match="JAXWM_OFFLINE"):
        jaxwm.load_task("antmaze-large-navigate")
    (tmp_path / "ogbench").mkdir()
    for split in ("", "-val"):
        toys.save_npz(tmp_path / "ogbench" / f"antmaze-large-navigate-v0{split}.npz", DATA)
    dataset = jaxwm.load_task("antmaze-large-navigate-singletask-task2-v0")
    assert (dataset.name, dataset.source, dataset.train.episodes) == (
        "antmaze-large-navigate",
        "official",
        3,
    )
    assert dataset_named("cube-double-noisy-v0").task.cubes == 2
    for name, message in [
        ("visual-scene-play-v0", "pixels"),
        ("antmaze-large", "try antmaze-large-"),
    ]:
        with pytest.raises(InputError, match=message):
            dataset_named(name)
