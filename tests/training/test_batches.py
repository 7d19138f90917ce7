from dataclasses import replace

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxwm.data.dataset import Dataset
from jaxwm.data.schema import Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.evaluation.scoring import Windows
from jaxwm.ogbench.cube.layout import UPRIGHT
from jaxwm.training.batches import epoch_sampler, random_sampler
from jaxwm.training.difficulty import weighted_starts
from jaxwm.training.model_job import model_job
from jaxwm.training.recipes import REFERENCE, ROLLOUT
from tests import toys


def test_the_reference_protocol_sees_each_window_once_per_epoch_in_56316_updates():
    rows = np.zeros((1000 * 1001, 1), np.float32)
    data = Trajectories(rows, rows, np.arange(1001) * 1001)
    dataset = Dataset("blank", "user", Schema.plain(1, 1), data, data.slice_episodes(0, 1))
    [stage] = model_job([dataset], REFERENCE).stages
    assert (stage.updates, stage.validations) == (56_316, 4)

    inside = (np.arange(1000)[:, None] * 1001 + np.arange(901)).ravel()
    sample = stage.sampler(None)
    epochs = [sample(epoch * 14_079, 14_079) for epoch in range(4)]
    for (starts, _), weights in epochs:
        seen = starts[weights > 0]
        np.testing.assert_array_equal(np.sort(seen), inside)
        np.testing.assert_array_equal(seen // 1001, (seen + 100) // 1001)
        assert (weights > 0).sum(axis=1)[[0, -2, -1]].tolist() == [64, 64, 8]
        np.testing.assert_allclose(weights.sum(axis=1), 1)
    assert not np.array_equal(epochs[0].examples, epochs[1].examples)


@given(st.sampled_from([epoch_sampler, random_sampler]), st.integers(1, 20), st.integers(0, 11))
def test_batches_do_not_depend_on_where_a_run_resumes(sampler, windows, first):
    whole = sampler(np.arange(windows), 3, (0,))(0, 12)
    rest = sampler(np.arange(windows), 3, (0,))(first, 12 - first)
    chex.assert_trees_all_equal(rest, jax.tree.map(lambda part: part[first:], whole))


def test_the_rollout_recipe_shortens_for_small_data_only():
    def length(transitions):
        return sum(phase.updates for phase in ROLLOUT.for_data(transitions).phases)

    assert 0 < length(10) < length(10**5) < length(10**6) == length(10**7)


def test_hard_windows_are_drawn_more_often_and_tipped_ones_less():
    data = toys.pendulum(1, rows=401)
    windows = replace(Windows.of(data, toys.SCHEMA, 1), inside=np.arange(400) < 300, subset=UPRIGHT)
    errors = np.where(np.arange(401) // 100 == 1, 1.0, 0.01)
    easy, hard, also_easy, tipped = np.bincount(weighted_starts(windows, errors, 0.5) // 100)
    assert hard / easy == pytest.approx(13.25 / 4.25, 0.05) and also_easy == pytest.approx(
        easy, 0.02
    )
    assert tipped / easy == pytest.approx(0.2, 0.05)
