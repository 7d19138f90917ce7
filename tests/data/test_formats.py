"""The formats of robot learning and of MATLAB give the same episodes, under their own names."""

import json
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import zarr

import jaxwm
from jaxwm.data.readers import ORIGIN_KEY
from jaxwm.loading import load_log
from tests.data.systems import COLUMNS, flat, oscillator, table

ROWS = flat(*oscillator(12, 30))
STATES, ACTIONS = np.float32(ROWS["observations"]), np.float32(ROWS["actions"])
EPISODES = np.arange(372) // 31


def assert_episodes(log, states, actions):
    assert (log.schema.names.states, log.schema.names.actions) == (states, actions)
    assert log.episodes.bounds.tolist() == list(range(0, 373, 31)) and log.notes == ()
    np.testing.assert_array_equal(log.episodes.states, STATES)
    starts = log.episodes.window_starts(1)
    np.testing.assert_array_equal(log.episodes.actions[starts], ACTIONS[starts])


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_lerobot(version):
    whole = pa.table(
        {
            "observation.state": list(STATES),
            "action": list(ACTIONS),
            "observation.images.top": [{"bytes": b"", "path": ""}] * 372,
            "timestamp": np.float32(np.arange(372) % 31 / 30),
            "episode_index": EPISODES,
        }
    )
    rows = 31 if version == "v2.1" else 186
    for folder in ("set/meta", "set/data/chunk-000"):
        Path(folder).mkdir(parents=True)
    for first in range(0, 372, rows):
        pq.write_table(whole.slice(first, rows), f"set/data/chunk-000/file-{first // rows}.parquet")
    names = [["lift", "speed"]] if version == "v2.1" else {"motors": ["lift", "speed"]}
    features = {"observation.state": {"names": names}, "action": {"names": ["lift"]}}
    Path("set/meta/info.json").write_text(json.dumps({"features": features}))
    log = load_log("set")
    assert_episodes(log, ("lift", "speed"), ("action.lift",))
    assert log.schema.time_step == pytest.approx(1 / 30, rel=1e-4)
    assert_episodes(load_log("set", log.schema), ("lift", "speed"), ("action.lift",))
    assert load_log("set", states="speed").schema.sizes == (1, 1)


def test_robomimic():
    with h5py.File("demos.hdf5", "w") as file:
        for episode in range(12):
            demo, rows = file.create_group(f"data/demo_{episode}"), episode == EPISODES
            demo["obs/pos"], demo["obs/vel"] = STATES[rows].T
            demo["actions"] = demo["obs/actions"] = ACTIONS[rows]
            demo["obs/image"], demo["dones"] = np.zeros((31, 4, 4, 3), np.uint8), np.arange(31) > 28
    assert_episodes(load_log("demos.hdf5"), ("obs/pos", "obs/vel"), ("actions",))
    with h5py.File("demos.hdf5", "a") as file:
        del file["data/demo_7/obs/vel"]
    with pytest.raises(jaxwm.InputError, match="'demo_7' has no 'obs/vel'"):
        load_log("demos.hdf5")


@pytest.mark.parametrize("version", [2, 3])
def test_a_replay_buffer_in_zarr(version):
    group = zarr.open_group("buffer.zarr", mode="w", zarr_format=version)
    ends, images = np.arange(31, 373, 31), np.zeros((372, 4, 4, 3))
    for name, values in {
        "data/state": STATES,
        "data/action": ACTIONS,
        "data/img": images,
        "meta/episode_ends": ends,
    }.items():
        group.create_array(name, data=values)
    assert_episodes(load_log("buffer.zarr"), ("state[0]", "state[1]"), ("action",))
    if version == 2:
        header = Path("buffer.zarr/data/state/.zarray")
        header.write_text(
            json.dumps(json.loads(header.read_text()) | {"filters": [{"id": "pickle"}]})
        )
        with pytest.raises(jaxwm.InputError, match=r"Not usable as columns: .*state \[372, 2\]"):
            load_log("buffer.zarr")


def test_parquet_and_matlab_give_what_the_columns_hold():
    run = table(100)
    stamps = np.datetime64("2026-03-01T12:00") + np.arange(101) * np.timedelta64(20, "ms")
    pq.write_table(pa.table(run | {"time": stamps, "note": ["ok"] * 101}), "log.parquet")
    scipy.io.savemat("rows.mat", run | {"gain": 3.0, "rig": "B"})
    scipy.io.savemat("columns.mat", run, oned_as="column")
    both = np.stack([run["pos"], run["vel"]])
    scipy.io.savemat("struct.mat", {"log": {"y": both, "u": run["force"]}})
    with h5py.File("new.mat", "w", userblock_size=512) as file:
        file.update({name: values[None] for name, values in run.items()})
    with Path("new.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    np.savez("log.npz", y=both.T, u=run["force"])
    logs = [
        load_log(name, **COLUMNS) for name in ("log.parquet", "rows.mat", "columns.mat", "new.mat")
    ]
    assert {log.schema.time_step for log in logs} == {0.02} and (logs[0].stamps == stamps).all()
    logs += [
        load_log("struct.mat", states="log.y", actions="log.u"),
        load_log("log.npz", states="y", actions="u"),
    ]
    for log in logs:
        np.testing.assert_array_equal(log.episodes.states, np.float32(both.T))
        np.testing.assert_array_equal(log.episodes.actions[:-1, 0], np.float32(run["force"][:-1]))


def test_what_is_not_understood_is_listed():
    with h5py.File("other.h5", "w") as file:
        file["arm/joints"], file["camera"], file["short"] = (
            STATES,
            np.zeros((3, 4, 4, 3)),
            np.zeros(9),
        )
    Path("films").mkdir()
    for name in ("films/a.mp4", "log.xlsx", "log.mat", "log.parquet"):
        Path(name).write_text("not what its name says" * 9)
    for data, options, message in [
        ("other.h5", {}, r"holds: arm/joints \(2 columns\), short\..*camera \[3, 4, 4, 3\]"),
        ("other.h5", {"states": ["arm/joints", "short"]}, "arm/joints has 372 rows, short has 9"),
        ("films", {}, "has no log that jaxwm reads. It holds: a.mp4"),
        ("log.xlsx", {}, r"save it as one of \.csv"),
        ("log.mat", {}, "not a readable MATLAB file"),
        ("log.parquet", {}, "not a readable Parquet file"),
        ("films/*.csv", {}, "no file matches"),
    ]:
        with pytest.raises(jaxwm.InputError, match=message):
            jaxwm.load_files(data, **options)


def test_a_simulated_file_is_read_as_it_is_and_only_under_its_own_name():
    states = np.random.default_rng(0).random((372, 28), np.float32)
    states[40, 3] = 9999
    for name, task in (("a.npz", "cube-single"), ("b.npz", "scene")):
        origin = {ORIGIN_KEY: json.dumps({"version": 1, "task": task})}
        np.savez(
            name,
            observations=states,
            actions=np.zeros((372, 5)),
            terminals=ROWS["terminals"],
            **origin,
        )
    data = jaxwm.load_files("a.npz", task="cube-single-play-v0")
    assert (data.source, data.unit_free, data.train.states[40, 3]) == ("simulated", False, 9999)
    with pytest.raises(
        jaxwm.InputError, match="holds simulated cube-single data, not cube-single-noisy"
    ):
        jaxwm.load_files("a.npz", task="cube-single-noisy")
    with pytest.raises(
        jaxwm.InputError, match=r"b\.npz holds simulated scene data, not cube-single"
    ):
        jaxwm.load_files("a.npz", "b.npz")
