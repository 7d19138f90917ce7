import numpy as np
import pytest

from jaxwm.data import npz
from jaxwm.errors import InputError
from tests import toys

DATA = toys.pendulum(3, rows=5)
CLEAN = toys.arrays_of(DATA)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"observations": np.asfortranarray(DATA.states, np.float64)},
        {"actions": DATA.actions[:, 0]},
        {"terminals": np.float32(CLEAN["terminals"])[:, None]},
        {"terminals": np.append(CLEAN["terminals"][:-1], 0)},
        {"notes": np.array([{"never": "read"}])},
    ],
)
def test_ordinary_differences_give_the_same_episodes(tmp_path, change):
    np.savez_compressed(tmp_path / "my logs é.npz", **CLEAN | change)
    assert npz.read_trajectories(tmp_path / "my logs é.npz").fingerprints == DATA.fingerprints


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": None}, "no 'actions' array"),
        ({"actions": DATA.actions[:-1]}, "unequal lengths"),
        ({"actions": np.where(np.arange(15) == 7, np.nan, 0)}, "'actions' is not finite at row 7"),
        ({"observations": np.zeros((15, 4, 4, 3))}, "must be numbers of shape"),
        ({"observations": np.array([{}] * 15)}, "Object arrays"),
        ({"terminals": np.arange(15)}, "0 or 1"),
        ({"terminals": np.ones(15)}, "no transitions"),
        ({"valids": np.ones(15)}, "not in OGBench's raw layout"),
    ],
)
def test_bad_arrays_are_named(tmp_path, change, message):
    arrays = {name: array for name, array in (CLEAN | change).items() if array is not None}
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=rf"bad\.npz.*{message}"):
        npz.read_trajectories(tmp_path / "bad.npz")


def test_truncated_missing_and_oversized_files(tmp_path, monkeypatch):
    path = toys.save_npz(tmp_path / "data.npz", DATA)
    with pytest.raises(InputError, match="cannot read"):
        npz.read_trajectories(tmp_path / "absent.npz")
    monkeypatch.setattr(npz, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="exceed the limit"):
        npz.read_trajectories(path)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="not a readable"):
        npz.read_trajectories(path)
