import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxwm
from jaxwm.data.dataset import Dataset
from jaxwm.data.split import as_when_begun, hold_out
from jaxwm.data.trajectories import Trajectories
from tests import toys
from tests.data.systems import COLUMNS, flat, oscillator, save_csv, stacked, table


def numbered(lengths):
    """Episodes whose state is the number of its row."""
    rows = np.arange(sum(lengths), dtype=np.float32)[:, None]
    return Trajectories(rows, rows, np.cumsum([0, *lengths]))


@given(st.lists(st.sampled_from([6, 40, 101, 300, 5001]), min_size=1, max_size=30))
def test_about_a_tenth_is_held_out_and_no_row_is_on_both_sides(lengths):
    data = numbered([*lengths, 200])
    train, val = hold_out(data, spread=len(lengths) % 2 == 0)
    assert 0.07 <= val.transitions / data.transitions <= 0.15
    assert train.transitions + val.transitions >= 0.99 * data.transitions
    assert not np.intersect1d(train.states, val.states).size
    for part in (train, val):
        starts = part.window_starts(1)
        rows = part.states[starts, 0].astype(int)
        assert (part.states[starts + 1, 0] == rows + 1).all()
        assert (data.episode_of(rows) == data.episode_of(rows + 1)).all()


def test_equal_episodes_lose_their_last_tenth():
    data = toys.pendulum(20)
    train, val = hold_out(data)
    assert train.fingerprints + val.fingerprints == data.fingerprints and val.episodes == 2
    with pytest.raises(jaxwm.InputError, match="cannot be split"):
        hold_out(toys.pendulum(1, rows=3))


def test_one_recording_is_split_in_time():
    rows = flat(*oscillator(1, 4000))
    data = jaxwm.load_arrays(rows)
    assert (data.train.bounds.tolist(), data.val.bounds.tolist()) == ([0, 3600], [0, 401])
    np.testing.assert_array_equal(data.val.states, np.float32(rows["observations"][3600:]))


def test_a_short_trial_before_a_long_run():
    data = jaxwm.load_arrays([[part[0] for part in oscillator(1, n)] for n in (5, 5000)])
    assert data.train.transitions == pytest.approx(4500, abs=10)


def test_an_idle_end_is_not_what_is_held_out():
    states = np.float32(np.sin(np.arange(1000) / 7) * (np.arange(1000) < 880))[:, None]
    val = hold_out(Trajectories(states, states, np.array([0, 1000])))[1]
    assert val.episodes == 1 and val.states.std() > 0.5


@pytest.mark.parametrize("episodes", [40, 2])
def test_repeated_episodes_stay_on_one_side(episodes):
    copies = (np.concatenate([part, part[: episodes // 4 + 1]]) for part in oscillator(episodes))
    data = jaxwm.load_arrays(stacked(*copies))
    assert not set(map(bytes, data.train.states)) & set(map(bytes, data.val.states))


def test_files_of_each_kind_are_held_out():
    for index in range(30):
        run = table(60, seed=index)
        save_csv(f"logs/run{index}.csv", run | {"force": run["force"] + 3 * (index // 10)})
    val = jaxwm.load_files("logs", **COLUMNS).val
    assert np.rint(val.actions[val.window_starts(1)].reshape(3, -1).mean(axis=1)).tolist() == [
        0,
        3,
        6,
    ]


def test_a_run_of_the_first_release_gets_back_its_unmended_rows_and_its_split():
    rows = flat(*oscillator(11, 30))
    rows["observations"][:, 0] += 4.1e6
    rows["observations"][40, 1] = 9999
    whole = Trajectories(
        *(np.float32(rows[key]) for key in ("observations", "actions")), np.arange(12) * 31
    )
    parts = whole.slice_episodes(0, 10), whole.slice_episodes(10, 11)
    begun = Dataset("arrays", "user", jaxwm.Schema.plain(2, 1), *parts)
    today = pickle.loads(pickle.dumps(jaxwm.load_arrays(rows)))
    again = as_when_begun(today, begun.summary())
    assert again.summary() == begun.summary() != today.summary()
    np.testing.assert_array_equal(again.normalizers[0], begun.normalizers[0])
    other = jaxwm.load_arrays(flat(*oscillator(11, 30)))
    assert as_when_begun(other, begun.summary()) is other
