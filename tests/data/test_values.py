"""A column's unit, its origin or a glitch in it changes nothing."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxwm
from jaxwm.models.network import MlpSizes
from jaxwm.runs.train import train
from jaxwm.training.corpus import Corpus
from jaxwm.training.recipes import Phase, Recipe
from tests.data.systems import COLUMNS, flat, oscillator, save_csv, stacked, steps_of, true_steps

STATES, ACTIONS = oscillator(20, 60)
RECIPE = Recipe(
    "brief",
    (Phase(1, 64, 3e-3, updates=60),),
    "adamw",
    ema_decay=0.5,
    products="float32",
    network=MlpSizes((16, 16, 16)),
)

units = st.lists(st.sampled_from([1e-9, 1e-6, 0.0254, 1.0, 57.3, 1e7]), min_size=3, max_size=3)
origins = st.lists(st.sampled_from([0.0, -273.15, 4.1e6, 1e9]), min_size=3, max_size=3)


def as_layout(layout, states, actions):
    rows = flat(states, actions)
    if layout == "stacked":
        return jaxwm.load_arrays(stacked(states, actions))
    if layout == "episodes":
        return jaxwm.load_arrays(zip(states, actions, strict=True))
    if layout == "unmarked":
        return jaxwm.load_arrays(stacked(rows["observations"], rows["actions"]))
    if layout == "successors":
        parts = states[:, :-1], actions, states[:, 1:]
        keys = "observations", "actions", "next_observations"
        return jaxwm.load_arrays({k: x.reshape(1200, -1) for k, x in zip(keys, parts, strict=True)})
    columns = dict(zip(("pos", "vel", "force"), np.column_stack([*rows.values()]).T, strict=False))
    return jaxwm.load_files(
        save_csv("log.csv", columns | {"trial": np.arange(1220) // 61}), **COLUMNS
    )


@settings(max_examples=25)
@given(st.sampled_from(["stacked", "episodes", "unmarked", "successors", "table"]), units, origins)
def test_any_layout_unit_and_origin_give_the_same_trajectories(layout, unit, origin):
    unit = np.array(unit)
    origin = unit * origin
    data = as_layout(layout, STATES * unit[:2] + origin[:2], ACTIONS * unit[2] + origin[2])
    assert (data.train.episodes, data.val.episodes) == (18, 2)
    states = (np.concatenate([data.train.states, data.val.states]) - origin[:2]) / unit[:2]
    np.testing.assert_allclose(states, STATES.reshape(-1, 2), atol=1e-4)
    starts = data.train.window_starts(1)
    actions = (data.train.actions[starts] - origin[2]) / unit[2]
    np.testing.assert_allclose(actions, ACTIONS[:18].reshape(-1, 1), atol=1e-4)
    # What the loss is given differs by the rounding of a float32 offset, and by nothing else.
    clean = jaxwm.load_arrays(stacked(STATES, ACTIONS))
    seen, expected = (
        np.hstack([rows.states, rows.actions])[starts] / rows.normalizer.scale
        for each in (data, clean)
        for rows in [Corpus.of([each]).rows(RECIPE)]
    )
    np.testing.assert_allclose(seen - seen[0], expected - expected[0], atol=2e-4)


def test_any_unit_and_origin_give_the_same_predictions_and_scores():
    def outcome(unit, origin):
        data = jaxwm.load_arrays(stacked(STATES * unit + origin, ACTIONS * 40 + 7))
        model = train(data, RECIPE, model="mlp")
        predicted = model.rollout(STATES[-2:, 0] * unit + origin, ACTIONS[-2:, :10] * 40 + 7)
        return (np.asarray(predicted) - origin) / unit, model.metadata["metrics"]["rollout_nmse"]

    (expected, score), (found, found_score) = outcome(1.0, 0.0), outcome([1e-6, 1e3], [4.1, 0])
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert found_score == pytest.approx(score, rel=0.01)


@pytest.mark.parametrize(
    ("where", "value"),
    [
        (np.s_[200, 0], 9999),
        (np.s_[200, 1], -32768),
        (np.s_[200:204, 0], 65535),
        (np.s_[7::61, 0], -999),
        (np.s_[200, :], 1e30),
        (np.s_[200, 0], np.inf),
        (np.s_[200, :], np.nan),
    ],
)
def test_a_glitch_is_mended_marked_and_named(where, value):
    rows = flat(STATES, ACTIONS)
    true = rows["observations"].copy()
    rows["observations"][where] = value
    wrong = np.flatnonzero((rows["observations"] != true).any(axis=1))
    data = jaxwm.load_arrays(rows, rows)
    np.testing.assert_allclose(data.train.states, true, atol=0.01)
    clean = jaxwm.load_arrays(*[flat(STATES, ACTIONS)] * 2)
    np.testing.assert_allclose(data.normalizers[0], clean.normalizers[0], atol=0.01)
    assert np.flatnonzero(~data.train.measured).tolist() == wrong.tolist()
    assert f"row {wrong[0]}, column observations[" in data.notes[0]
    assert np.flatnonzero((rows["observations"] != true).any(axis=1)).size == len(
        wrong
    )  # not in place


def test_a_stuck_sensor_a_glitch_in_an_action_and_one_within_the_range():
    rows = flat(*oscillator(1, 3000))
    slow = 500 * np.sin(np.arange(3001) / 300)
    rows["observations"] = np.column_stack([rows["observations"], slow])
    true = {key: values.copy() for key, values in rows.items()}
    rows["observations"][2000:2040, 1], rows["observations"][400, 2] = -9999, 0
    rows["actions"][900] = 9999
    train = jaxwm.load_arrays(rows, true).train
    assert train.bounds.tolist() == [0, 2000, 2961]
    np.testing.assert_allclose(train.states[:2000], true["observations"][:2000], atol=0.01)
    np.testing.assert_allclose(train.actions[:1999], true["actions"][:1999], atol=0.05)


def test_an_action_that_led_to_its_row_is_moved_and_remembered():
    late = np.pad(ACTIONS, ((0, 0), (1, 0), (0, 0)))
    data = jaxwm.load_arrays(stacked(STATES, late))
    np.testing.assert_array_equal(steps_of(data.train, data.val), true_steps(STATES, ACTIONS))
    assert data.schema.acts_on_own_row and "moved a row earlier" in data.notes[0]
    short = jaxwm.load_arrays(stacked(STATES, late), stacked(STATES[:1, :5], late[:1, :5])).val
    np.testing.assert_array_equal(short.actions[:4], np.float32(ACTIONS[0, :4]))
    assert not jaxwm.load_arrays(stacked(STATES, late), acts_on="next-row").notes


def test_a_controller_is_no_late_action():
    generator, states, actions = np.random.default_rng(0), [0.0], []
    for _ in range(2000):
        actions.append(-0.6 * states[-1] + generator.normal())
        states.append(0.95 * states[-1] + 0.3 * actions[-1])
    assert jaxwm.load_arrays(stacked(states[:-1], actions)).notes == ()
    assert jaxwm.load_arrays(stacked(states, -2 * np.array(states))).notes == ()
    assert jaxwm.load_arrays(stacked(states[1:], actions)).schema.acts_on_own_row


def test_a_log_with_no_actions_trains():
    data = jaxwm.load_arrays({"observations": oscillator(20, 60, hold=60)[0]})
    model = train(data, RECIPE, model="mlp")
    scores = model.metadata["metrics"]
    assert (
        data.schema.sizes == (2, 0) and scores["one_step_nmse"] < scores["unchanged_one_step_nmse"]
    )


def test_only_a_task_keeps_the_published_floor_under_a_range():
    tiny = flat(STATES * 1e-6, ACTIONS)
    np.savez("tiny.npz", **tiny)
    assert jaxwm.load_files("tiny.npz").normalizers[0].scale.max() < 1e-5
    published = jaxwm.load_files("tiny.npz", task="pointmaze-large-navigate").normalizers[0]
    np.testing.assert_allclose(published.scale, 0.005)
