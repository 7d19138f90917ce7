"""The report on a user's data, with models whose errors are known."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import jaxwm
from jaxwm.data.dataset import Dataset
from jaxwm.data.schema import Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.evaluation.columns import column_figures
from jaxwm.evaluation.metrics import independent_groups
from jaxwm.evaluation.report import _groups, report_on
from jaxwm.evaluation.scored import EvaluationData
from jaxwm.evaluation.scoring import Misses, Windows
from jaxwm.files import to_json
from jaxwm.models.provenance import provenance_of
from tests.evaluation import rigs

HORIZON = 40
DATASET = Dataset(
    "table", "user", rigs.SCHEMA, rigs.turntable(seed=1), rigs.turntable(), unit_free=True
)


def remembering(model):
    return rigs.remembering(model, DATASET)


def report_for(models, episodes=DATASET.val, linear=None):
    data = EvaluationData.of(episodes, training=DATASET.train, schema=rigs.SCHEMA, unit_free=True)
    return report_on(models, data, by_column=True, linear=linear, horizon=HORIZON)


@pytest.fixture(scope="module")
def report():
    drifts = {"exact": 0, "slow": 0.5, "fast": 2, "lost": 6, "wild": np.inf}
    models = {name: remembering(rigs.turning(drift)) for name, drift in drifts.items()}
    return report_for(models, linear=rigs.turning(0.2))


def verdicts(report):
    return {model["name"]: model["verdict"] for model in report["models"][:-1]}


def test_each_column_has_its_error_in_its_own_unit_and_its_useful_steps(report):
    angle, quaternion, battery = report["columns"]
    assert (angle["unit"], quaternion["name"], battery["unit"]) == ("deg", "qw/qx/qy/qz", "V")
    steps = np.arange(1, HORIZON + 1)
    for column in (angle, quaternion):
        errors = column["errors"]
        assert errors["exact"]["rms"] < 1e-3 and errors["exact"]["useful_steps"] == HORIZON
        assert errors["fast"]["by_step"] == pytest.approx(2 * steps, 1e-4)
        assert errors["linear model"]["rms"] == pytest.approx(0.2 * np.mean(steps**2) ** 0.5, 1e-3)
        assert errors["fast"]["useful_steps"] == int(column["movement"] / 3 / 2) < HORIZON
        assert errors["nothing changes"]["by_step"][0] == pytest.approx(6.1, 0.05)
    assert [model["name"] for model in report["models"]][-2:] == ["wild", "nothing changes"]
    json.loads(to_json(report), parse_constant=pytest.fail)


def test_the_verdict_opens_with_what_matters(report):
    said = verdicts(report)
    assert said["exact"][0] == "The model predicts both moving columns well, for all 40 steps."
    assert said["slow"][0] == "The model loses to a plain linear model on both moving columns."
    assert "angle [deg] (an error of 11.8 against 4.7" in " ".join(said["slow"])
    assert said["lost"][0].startswith("The model does not predict this data")
    assert said["lost"][1].startswith('It loses to "nothing changes" (holding the last')
    assert said["exact"][4] == "In one long prediction of 299 steps, it stays useful too."
    assert "In one long prediction of 299 steps, it drifts off on angle" in " ".join(said["slow"])
    assert said["wild"][0].startswith("Do not use this model")


def test_noise_on_a_constant_column_earns_no_credit(report):
    battery = report["columns"][2]
    against = battery["errors"]["exact"]["against"]["nothing changes"]
    assert against["ratio"] == pytest.approx(2**0.5, 0.05) and against["outcome"] == "level"
    assert battery["still"] and "earns no credit" in " ".join(verdicts(report)["exact"])
    assert report["models"][0]["rollout"]["mean"] < 1e-10


def test_guessing_the_mean_of_filtered_noise_earns_no_credit():
    noise = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(8000, 1)), axis=0)
    data = Trajectories(noise, noise[:, :0], np.array([0, 8000]))
    windows = Windows.of(data, Schema.plain(1, 0), 100)
    truth = noise[windows.starts[:, None] + np.arange(1, 101)]
    errors = {"mean": truth**2, "nothing changes": (truth - noise[windows.starts, None]) ** 2}
    misses = {name: Misses(each.mean(axis=0), each.mean(axis=1)) for name, each in errors.items()}
    [column] = column_figures(misses, windows, windows.starts // 400)
    against = column["errors"]["mean"]["against"]["nothing changes"]
    assert against["interval"][0] > 1.3 and against["outcome"] == "level"
    assert column["errors"]["mean"]["useful_steps"] == 0


def test_plotted_paths_have_no_wraps_or_flips(report):
    for column in report["columns"][:2]:
        assert [path["kind"] for path in column["paths"]] == ["typical", "worst", "long"]
        path = column["paths"][2]
        assert len(path["measured"]) == 300
        np.testing.assert_allclose(path["predicted"]["exact"], path["measured"], atol=0.01)
    assert np.ptp(report["columns"][0]["paths"][2]["measured"]) > 720


def test_rows_that_were_filled_in_are_neither_scored_nor_started_from():
    measured = np.arange(900) % 7 != 3
    states = np.where(measured[:, None], DATASET.val.states, np.float32(77))
    report = report_for(
        {"m": rigs.turning()}, replace(DATASET.val, states=states, measured=measured)
    )
    [model, _] = report["models"]
    assert model["rollout"]["mean"] < 1e-3 and report["columns"][0]["errors"]["m"]["rms"] < 1e-3
    assert report["data"]["windows"] == sum(measured.reshape(3, -1)[:, :-HORIZON].ravel())
    assert "No linear model stands beside it" in " ".join(model["verdict"])


def test_leaving_the_training_range_is_said_but_one_odd_value_is_not(report):
    assert report["models"][0]["training"]["outside_range"] == []
    actions, states = DATASET.val.actions.copy(), DATASET.val.states.copy()
    actions[:90], states[500, 5] = 20, 99
    beyond = replace(DATASET.val, actions=actions, states=states)
    [model, _] = report_for({"m": remembering(rigs.turning())}, beyond)["models"]
    [column] = model["training"]["outside_range"]
    assert (column["name"], column["share"], column["reached"][1]) == ("turn", 0.1, 20)
    assert "turn is outside -3.97 to 12 in 10% of the rows" in " ".join(model["verdict"])


def test_training_rows_are_recognised_however_they_are_cut():
    train, origin = DATASET.train, provenance_of(remembering(rigs.turning()))
    rows = [
        np.vstack([a[410:500], b[:200]])
        for a, b in [(train.states, DATASET.val.states), (train.actions, DATASET.val.actions)]
    ]
    mixed = Trajectories(np.float64(rows[0]), rows[1], np.array([0, 90, 290]))
    assert origin.trained_on_each(mixed).tolist() == [True, False]
    [model, _] = report_for({"m": remembering(rigs.turning())}, train)["models"]
    assert model["verdict"][0].startswith("This is no fair test: the model was trained on this")


def test_one_recording_is_resampled_in_blocks_that_are_long_beside_a_window():
    groups, kind = independent_groups(np.array([0, 2100]), 100)
    assert kind == "blocks of time" and np.bincount(groups).tolist() == [200] * 9 + [300]
    groups, kind = independent_groups(np.arange(13) * 500, 100)
    assert kind == "episodes" and (groups == np.arange(6000) // 500).all()
    short = Windows.of(DATASET.val.slice_episodes(0, 1), rigs.SCHEMA, HORIZON)
    assert _groups(short, by_column=True)[1] is None


def test_a_model_is_refused_on_columns_in_another_order_or_at_another_rate():
    model, names = remembering(rigs.turning()), rigs.SCHEMA.names
    swapped = replace(names, states=(names.states[5], *names.states[1:5], names.states[0]))
    for change, message in (
        ({"names": swapped}, r"'angle \[deg\]' as its column 1"),
        ({"time_step": 0.01}, "time step of 0.02, where .* has 0.01"),
    ):
        with pytest.raises(jaxwm.InputError, match=message):
            jaxwm.evaluate(model, replace(DATASET, schema=replace(rigs.SCHEMA, **change)))


def test_no_figure_depends_on_a_unit_or_an_origin():
    generator, reports = np.random.default_rng(0), []
    pushes = generator.normal(size=(12, 150, 1))
    states = np.concatenate([lfilter([0, 1], [1, -0.9], pushes, axis=1), 0 * pushes], axis=2)
    states += generator.normal(0, 0.05, states.shape)
    for unit, origin in ((1, 0), (1e-4, 30)):
        episodes = list(zip(states * unit + origin, pushes / unit, strict=True))
        dataset = jaxwm.load_arrays(episodes[:9], episodes[9:])
        models, data = (
            {"model": rigs.least_squares_mlp(dataset)},
            EvaluationData.validation_of(dataset),
        )
        report = report_on(models, data, by_column=True, horizon=20)
        errors = report["columns"][0]["errors"]["model"]
        figures = [each["rollout"]["mean"] for each in report["models"]]
        figures += [errors["rms"] / unit, errors["useful_steps"]]
        reports.append((figures, report["models"][0]["verdict"]))
    assert reports[0][0] == pytest.approx(reports[1][0], 1e-2) and reports[0][1] == reports[1][1]
    assert report["data"]["left_out_of_nmse"] == ["observations[1]"]
