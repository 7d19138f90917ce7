from dataclasses import replace

import numpy as np
import pytest

from jaxwm.backend.devices import whole_mesh
from jaxwm.data.dataset import Dataset
from jaxwm.data.schema import Angle, Field, Geometry, Schema
from jaxwm.evaluation.physical import physical_errors, squared_misses
from jaxwm.evaluation.scoring import Windows, score_windows
from jaxwm.evaluation.still import still_columns
from jaxwm.evaluation.validation import make_validator
from tests.evaluation import rigs

GEOMETRY = rigs.SCHEMA.geometry


def test_an_exact_model_is_selected_with_no_error_across_wraps_and_sign_flips():
    splits = (rigs.turntable(seed=seed, noise=0) for seed in (0, 1))
    dataset = Dataset("table", "user", rigs.SCHEMA, *splits)
    record = make_validator([dataset], whole_mesh(), horizon=40)(rigs.turning())
    assert record["horizon"] == 40
    assert record["rollout_nmse"] < 1e-10 and record["one_step_nmse"] < 1e-10
    assert record["unchanged_one_step_nmse"] < 1e-3 < record["unchanged_rollout_nmse"]


def test_179_degrees_is_2_from_minus_179():
    predicted, truth = np.array([[179.0, 1, 0, 0, 0, 3]]), np.array([[-179.0, 0, 0, 0, 0, 1]])
    truth[0, [1, 4]] = -np.cos(np.radians(15)), np.sin(np.radians(15))
    misses = np.sqrt(squared_misses(predicted, truth, GEOMETRY))
    assert misses[0] == pytest.approx([2, 30, 30, 30, 30, 2])
    joint = Schema((Field("j", 1, "angles"),), 0, geometry=Geometry((Angle(0, 2 * np.pi, 0),)))
    assert physical_errors(*np.radians([[[179]], [[-179]]]), joint)["j"] == pytest.approx([2])


def test_errors_in_own_units_grow_with_a_known_drift():
    data = rigs.turntable(rows=200)  # 531 windows: a full chunk and a padded one
    windows = Windows.of(data, rigs.SCHEMA, 23)
    scores = score_windows(
        rigs.turning(0.5), windows, data.state_normalizer, whole_mesh(), in_own_units=True
    )
    for column in (0, 1):
        drift = np.sqrt(scores.misses.by_step[:, column])
        assert drift == pytest.approx(0.5 * np.arange(1, 24), 1e-3)
    assert scores.misses.by_window.mean(axis=0) == pytest.approx(scores.misses.by_step.mean(axis=0))


def test_only_constants_and_noise_that_follows_nothing_are_still():
    data, generator = rigs.turntable(), np.random.default_rng(1)
    assert still_columns(GEOMETRY, data) == (5,)
    u, v, noise = generator.normal(size=(3, 900))
    columns = [np.roll(u, 3), np.roll(u * v, 1), np.cumsum(u), 0 * u + 7, 1e6 + 1e-3 * noise]
    white = replace(data, states=np.stack(columns, 1), actions=np.stack([u, v], 1))
    assert still_columns(Geometry(), white) == (3, 4)
    moving = replace(white, states=np.cumsum(white.states, axis=0))
    assert still_columns(Geometry(), white, moving) == ()
