import json
import math

import numpy as np
import pytest

import bridge
from jaxwm import evaluate
from jaxwm.data.schema import Field, Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError
from jaxwm.evaluation.metrics import interval, resampled_means, summarize
from jaxwm.evaluation.physical import physical_errors
from jaxwm.evaluation.report import report_on
from jaxwm.evaluation.scored import EvaluationData
from jaxwm.evaluation.scoring import Windows
from jaxwm.files import to_json
from jaxwm.ogbench.cube.layout import cube_schema, subset_for
from jaxwm.ogbench.tasks import TASKS
from tests import toys


@pytest.fixture(scope="module")
def data(dataset):
    episodes = toys.pendulum(5, rows=211, seed=2)  # 555 windows: a full chunk and a short one
    return EvaluationData.of(episodes, training=dataset.train, schema=dataset.schema)


@pytest.fixture(scope="module")
def models(trained):
    return {"trained": trained, "random": toys.random_mlp(), "wild": toys.random_mlp(gain=1e3)}


@pytest.fixture(scope="module")
def report(models, data):
    return report_on(models, data)


def test_figures_equal_a_direct_calculation_under_the_datasets_normaliser(
    report, models, data, dataset
):
    states, actions = data.episodes.states, data.episodes.actions
    scale = np.ptp(dataset.train.states, axis=0) / 2
    for key, horizon in (("one_step", 1), ("rollout", 100)):
        starts = (np.arange(5)[:, None] * 211 + np.arange(211 - horizon)).ravel()
        rows = starts[:, None] + np.arange(horizon)
        predictions = {
            1: models["random"].rollout(states[starts], actions[rows]),
            3: states[starts, None],
        }
        for index, predicted in predictions.items():
            errors = ((np.float64(predicted) - states[rows + 1]) / scale) ** 2
            figures = report["models"][index][key]
            assert figures["mean"] == pytest.approx(errors.mean(), 1e-5)
            assert figures["median"] == pytest.approx(np.median(errors.mean((1, 2))), 1e-5)
            assert figures["by_field"]["speed"]["all"] == pytest.approx(errors[..., 1].mean(), 1e-5)
            if key == "rollout":
                largest = np.abs(data.normalizer.normalize(predicted)).max()
                assert figures["largest_state"] == pytest.approx(largest, 1e-5)
                assert figures["by_step"]["all"] == pytest.approx(errors.mean((0, 2)), 1e-5)


def test_the_order_of_the_models_changes_no_score(report, models, data):
    backwards = report_on(dict(reversed(models.items())), data)
    for key in ("models", "comparisons"):
        assert sorted(map(to_json, report[key])) == sorted(map(to_json, backwards[key]))


def test_diverged_windows_are_counted_and_the_json_stays_strict(report):
    trained, _, wild, _ = json.loads(to_json(report), parse_constant=pytest.fail)["models"]
    assert (wild["rollout"]["mean"], wild["rollout"]["diverged"]) == (None, 555)
    assert trained["rollout"]["diverged"] == 0 and trained["rollout"]["mean"] > 0
    figures = summarize(np.array([0.1, 0.3, 1.0, 1.5, np.inf]))
    assert list(figures.values()) == [math.inf, 1.0, 2, 0.4]


def test_ratios_lie_inside_their_intervals(report):
    [pair] = [
        p for p in report["comparisons"] if (p["model"], p["against"]) == ("trained", "random")
    ]
    means = [model["rollout"]["mean"] for model in report["models"]]
    low, high = pair["rollout"]["interval"]
    assert 1 < low < pair["rollout"]["ratio"] == means[1] / means[0] < high


def test_intervals_resample_episodes_and_are_paired():
    levels = np.random.default_rng(0).normal(10, 1, 100)
    errors, episodes = np.repeat(levels, 50), np.repeat(np.arange(100), 50)
    low, high = interval(resampled_means(errors, episodes))
    assert high - low == pytest.approx(2 * 1.96 * levels.std() / 10, 0.1)  # not sqrt(50) narrower
    ratios = resampled_means(3 * errors, episodes) / resampled_means(errors, episodes)
    assert interval(ratios) == pytest.approx([3, 3])


def test_training_episodes_are_recognised(report, trained, dataset):
    counts = [model["training"]["trained_on_episodes"] for model in report["models"][:2]]
    assert counts == [0, None]
    leaked = EvaluationData.of(dataset.train.slice_episodes(3, 6))
    [entry, _] = report_on({"model": trained}, leaked, horizon=5, max_windows=9)["models"]
    assert entry["training"]["trained_on_episodes"] == 3


def test_a_model_of_another_width_is_refused(data):
    with pytest.raises(InputError, match="wide has states of 9 numbers"):
        evaluate({"wide": toys.random_mlp(9)}, data)


def test_only_cubes_have_upright_windows_and_they_come_from_the_true_tilt():
    states, schema = np.zeros((8, 37), np.float32), cube_schema(TASKS["cube-double"])
    states[[2, 5], [23, 33]] = np.sin(np.radians([44, 46]) / 2)
    data = Trajectories(states, states[:, :5], np.array([0, 8]))
    windows = Windows.of(data, schema, 2, subset=subset_for(schema))
    assert windows.inside.tolist() == [True] * 3 + [False] * 3
    assert subset_for(Schema((Field("body", 4, "quaternion"),), 1)) is None


def test_a_puzzle_is_not_taken_for_four_cubes_because_of_its_width():
    rows = np.random.default_rng(0).normal(size=(9, 60)).astype(np.float32)
    puzzle = EvaluationData.of(Trajectories(rows[:, :55], rows[:, 55:], np.array([0, 9])))
    with pytest.raises(InputError, match="does not name the robot and the bodies"):
        evaluate(bridge.load(bridge.pretrained("cube-objects")), puzzle)


def test_millimetres_and_degrees():
    kinds = {"position": 2, "angles": 1, "heading": 2, "quaternion": 4}
    schema = Schema(tuple(Field(kind, size, kind, 100.0) for kind, size in kinds.items()), 1)
    truth = np.array([[0, 0, 0, 1, 0, 1, 0, 0, 0]])
    half = np.radians(15)
    predicted = np.array([[0.03, 0.04, np.pi / 4, 0, 2, -np.cos(half), 0, 0, np.sin(half)]])
    errors = physical_errors(predicted, truth, schema)
    assert np.concatenate(list(errors.values())) == pytest.approx([5, 45, 90, 30])
