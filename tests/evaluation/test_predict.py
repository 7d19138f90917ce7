"""Predictions along a log, by a model that is exact but for a known drift."""

import csv

import numpy as np
import pytest

import jaxwm
from jaxwm.data.dataset import Dataset
from jaxwm.loading import write_table
from tests.evaluation import rigs

DATA = rigs.turntable(episodes=2, rows=200)
TIMES = 1.7e9 + 0.02 * np.arange(400)


def model(drift=0.0):
    dataset = Dataset("table", "user", rigs.SCHEMA, DATA, DATA, unit_free=True)
    return rigs.remembering(rigs.turning(drift), dataset)


def write(path, rows, measured=400):
    """With the columns in another order than the model's, and one that it does not know."""
    columns = {"t": TIMES, "turn": DATA.actions[:, 0], "other": TIMES % 7}
    states = np.where(np.arange(400) < measured, DATA.states.T, np.nan)
    columns |= reversed(dict(zip(rigs.COLUMNS, states, strict=True)).items())
    write_table(path, {name: values[rows] for name, values in columns.items()})


def test_a_free_run_has_the_logs_stamps_names_and_angle_range(tmp_path):
    write("logs/a.csv", slice(200))
    write("logs/b.csv", slice(200, 330))
    found = jaxwm.predict(model(), "logs")
    table, rows = found.table(), np.r_[1:200, 201:330]
    assert list(table) == ["file", "t", *rigs.COLUMNS, "steps_ahead"]
    assert table["t"].tolist() == TIMES[rows].tolist()
    assert table["steps_ahead"].tolist() == [*range(1, 200), *range(1, 130)]
    np.testing.assert_allclose(table["angle [deg]"], DATA.states[rows, 0], atol=0.01)
    np.testing.assert_allclose(np.abs(table["qw"]), np.abs(DATA.states[rows, 1]), atol=1e-4)
    write_table("out.csv", table)
    first = next(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert (first["file"], first["t"]) == ("logs/a.csv", "1700000000.02")


def test_a_run_uses_no_measurement_but_those_it_starts_from():
    write("log.csv", slice(200))
    for options, ahead in (
        ({"history": 150}, np.arange(50) + 1),
        ({"restart_every": 30}, np.arange(199) % 30 + 1),
    ):
        found = jaxwm.predict(model(0.5), "log.csv", **options)
        assert found.steps_ahead.tolist() == ahead.tolist()
        drift = (found.states[:, 0] - DATA.states[found.rows, 0]) % 360
        np.testing.assert_allclose(drift, 0.5 * ahead, atol=0.01)
        ours, unchanged = next(iter(found.errors().values()))
        assert ours == pytest.approx(np.sqrt(np.mean(drift**2)), 1e-4) and unchanged > ours


def test_a_lost_row_is_neither_written_nor_started_from():
    kept = np.delete(np.arange(200), [30, 100])
    write("log.csv", kept)
    table = jaxwm.predict(model(), "log.csv", restart_every=30).table()
    assert table["t"].tolist() == TIMES[kept[1:]].tolist()
    assert table["steps_ahead"][28:31].tolist() == [29, 31, 1]


def test_a_log_that_is_too_short_is_refused():
    write("log.csv", slice(50))
    with pytest.raises(jaxwm.InputError, match="no episode of log is longer than the 50"):
        jaxwm.predict(model(), "log.csv", history=50)


def test_a_plan_has_actions_and_no_states_yet():
    write("plan.csv", slice(200), measured=1)
    found = jaxwm.predict(model(), "plan.csv", restart_every=50)
    assert found.steps_ahead.tolist() == list(range(1, 200)) and found.errors() == {}
    np.testing.assert_allclose(found.states[:, 0], DATA.states[1:200, 0], atol=0.01)
