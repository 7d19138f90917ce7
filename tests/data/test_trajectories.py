import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxwm.data.normalizer import Normalizer
from jaxwm.data.trajectories import Trajectories


@given(st.lists(st.integers(1, 12), min_size=1, max_size=6), st.integers(1, 8))
def test_windows_are_exactly_those_inside_one_episode(lengths, horizon):
    episode = np.repeat(np.arange(len(lengths)), lengths)
    rows = np.zeros((len(episode), 1), np.float32)
    data = Trajectories(rows, rows, np.cumsum([0, *lengths]))
    inside = [i for i in range(len(episode) - horizon) if episode[i] == episode[i + horizon]]
    assert data.window_starts(horizon).tolist() == inside
    assert data.episode_of(np.arange(len(episode))).tolist() == episode.tolist()


def test_a_horizon_fits_most_of_the_data_not_just_the_longest_episode():
    rows = np.zeros((1000, 1), np.float32)
    data = Trajectories(rows, rows, np.array([*range(0, 901, 30), 1000]))
    assert (data.fit_horizon(100), data.fit_horizon(10)) == (29, 10)


def test_normalizer_follows_the_published_formula():
    normalizer = Normalizer.fit(np.array([[1, 5, 0], [4, 5, 0.004]], np.float32))
    np.testing.assert_allclose(normalizer.offset, [2.5, 5, 0.002])
    np.testing.assert_allclose(normalizer.scale, [1.5, 0.005, 0.005])
