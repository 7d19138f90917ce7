"""Time stamps: no step is learned across a gap, at another rate, or out of order."""

from datetime import datetime, timedelta

import numpy as np
import pytest

import jaxwm
from jaxwm.loading import load_log
from tests.data.systems import COLUMNS, rows_of, save_csv, table

RUN = table(2000)
TRUE = np.column_stack([RUN["pos"], RUN["vel"]])
ROWS = np.arange(2001)


def read(columns, **options):
    return load_log(save_csv("log.csv", columns), **COLUMNS | options)


def timed(times):
    return RUN | {"time": times}


def dated(pattern, step=0.02):
    start = datetime(2026, 2, 1, 23, 59, 40)
    return timed([(start + timedelta(seconds=step * row)).strftime(pattern) for row in range(2001)])


def noise(size):
    return np.random.default_rng(0).uniform(-size, size, 2001)


SAME = {
    "since 1970": lambda: timed(RUN["time"] + 1.7e9),
    "a little jitter": lambda: timed(RUN["time"] + noise(0.0005)),
    "much jitter": lambda: timed(RUN["time"] + noise(0.008)),
    "a late stamp now and then": lambda: timed(RUN["time"] + 0.015 * (ROWS % 97 == 50)),
    "rows in bursts": lambda: timed(ROWS // 4 * 0.08 + ROWS % 4 * 1e-4),
    "stamps in whole seconds": lambda: timed(np.floor(RUN["time"] + 0.3 + 1e-9)),
    "a stuck stamp": lambda: timed(np.where(ROWS == 701, RUN["time"][700], RUN["time"])),
    "a stray stamp": lambda: timed(np.where(ROWS == 701, 0, RUN["time"])),
    "missing stamps": lambda: timed(np.where(ROWS % 400 == 0, np.nan, RUN["time"])),
    "rows written twice": lambda: rows_of(RUN, np.sort(np.append(ROWS, ROWS[::50]))),
    "swapped rows": lambda: rows_of(RUN, ROWS + (ROWS % 100 == 7) - (ROWS % 100 == 8)),
    "newest first": lambda: rows_of(RUN, ROWS[::-1]),
    "in no order": lambda: rows_of(RUN, np.random.default_rng(0).permutation(ROWS)),
    "ISO dates": lambda: dated("%Y-%m-%dT%H:%M:%S.%f+01:00"),
    "day first": lambda: dated("%d.%m.%Y %H:%M:%S,%f"),
    "month first": lambda: dated("%m/%d/%Y %I:%M:%S.%f %p"),
    "a clock that passes midnight": lambda: dated("%H:%M:%S.%f"),
}


@pytest.mark.parametrize("stamps", SAME)
def test_the_same_rows_however_they_are_stamped(stamps):
    log = read(SAME[stamps]())
    assert log.episodes.bounds.tolist() == [0, 2001] and log.episodes.measured is None
    np.testing.assert_array_equal(log.episodes.states, np.float32(TRUE))
    assert log.schema.time_step == pytest.approx(0.02, rel=0.01)


@pytest.mark.parametrize(("pattern", "step"), [("%d/%m/%Y %H:%M", 60), ("%d %b %Y", 86400)])
def test_slow_logs(pattern, step):
    log = read(dated(pattern, step))
    assert (log.episodes.episodes, log.schema.time_step) == (1, step)
    assert str(log.stamps[0]).startswith("2026-02-01")


@pytest.mark.parametrize("jitter", [0, 0.004])
def test_lost_rows_are_filled_in_and_cost_no_window(jitter):
    lost = np.isin(ROWS, [*range(37, 2000, 100), 500, 501, 502])
    log = read(rows_of(timed(RUN["time"] + noise(jitter)), ~lost))
    data = log.episodes
    assert data.bounds.tolist() == [0, 2001] and (data.measured == ~lost).all()
    np.testing.assert_allclose(log.times, RUN["time"], atol=jitter + 1e-9)
    single = ROWS % 100 == 37  # a lone row follows from its neighbours, its action too
    np.testing.assert_allclose(data.states[single], TRUE[single], atol=0.01)
    np.testing.assert_allclose(data.actions[single, 0], RUN["force"][single], atol=0.1)
    assert "Filled in 23 rows" in log.notes[-1] and "log.csv, row 39" in log.notes[-1]


def test_a_long_gap_and_a_restarted_clock_end_the_episode():
    assert read(rows_of(RUN, ROWS // 10 != 90)).episodes.bounds.tolist() == [0, 900, 1991]
    assert read(timed(ROWS % 700 * 0.02)).episodes.bounds.tolist() == [0, 700, 1400, 2001]


def test_a_reset_cannot_hide_in_a_gap():
    first, second = table(500, seed=1), table(500, seed=3)
    joined = {name: np.append(first[name], second[name]) for name in first}
    joined["time"] = 0.02 * np.arange(1002)
    joined["pos"][501] = np.nan
    assert read(joined).episodes.bounds.tolist() == [0, 501, 1001]


def test_empty_cells_and_a_slower_sensor():
    cells = np.where(ROWS % 2 == 1, "", RUN["pos"].astype(str))
    data = read(RUN | {"pos": cells}).episodes
    np.testing.assert_allclose(data.states, TRUE, atol=0.02)
    assert (data.measured == (ROWS % 2 == 0)).all()
    with pytest.raises(jaxwm.InputError, match=r"row 3, column pos.*empty for over 5 rows"):
        read(RUN | {"pos": np.where(ROWS % 8 > 0, np.nan, RUN["pos"])})


def waves(times):
    return {"time": times, "pos": np.sin(times), "vel": np.cos(1.7 * times), "force": times}


def test_rows_that_were_taken_at_uneven_times_are_resampled():
    log = read(waves(np.cumsum(0.02 + noise(0.007))))
    np.testing.assert_allclose(np.diff(log.times), log.schema.time_step)
    np.testing.assert_allclose(log.episodes.states[:, 0], np.sin(log.times), atol=1e-3)


def test_runs_at_other_rates_are_resampled_or_refused_by_name():
    for name, step, rows in (("a", 0.02, 900), ("b", 0.02, 900), ("fast", 0.005, 2001)):
        save_csv(f"logs/{name}.csv", waves(step * ROWS[:rows]))
    log = load_log("logs", **COLUMNS)
    assert np.diff(log.episodes.bounds).tolist() == [900, 900, 501]
    np.testing.assert_allclose(log.episodes.states[:, 0], np.sin(log.times), atol=1e-5)
    # The mean of the four actions that a new step spans.
    np.testing.assert_allclose(
        log.episodes.actions[1800:-1, 0], log.times[1800:-1] + 0.0075, atol=1e-5
    )
    save_csv("logs/slow.csv", waves(0.1 * ROWS[:100]))
    with pytest.raises(
        jaxwm.InputError, match=r"slow\.csv has a time step of 0\.1.*--time-step 0\.1"
    ):
        load_log("logs", **COLUMNS)
    assert load_log("logs", **COLUMNS, time_step=0.1).episodes.episodes == 4

    assert len(load_log("logs/fast.csv", log.schema).episodes.states) == 501
    with pytest.raises(jaxwm.InputError, match=r"slow\.csv has a time step of 0\.1, where 0\.02"):
        load_log("logs/slow.csv", log.schema)
    with pytest.raises(jaxwm.InputError, match="check the time column's unit"):
        load_log(save_csv("ms.csv", waves(20.0 * ROWS)), log.schema)


def test_a_rate_that_changes_within_a_file():
    with pytest.raises(
        jaxwm.InputError, match=r"row 1502: the time step changes from 0\.02 to 0\.04"
    ):
        read(waves(np.append(0.02 * ROWS[:1500], 30 + 0.04 * ROWS[:500])))
    log = read(waves(np.append(0.02 * ROWS[:1500], 30 + 0.01 * ROWS[:500])))
    np.testing.assert_allclose(log.episodes.states[:, 0], np.sin(log.times), atol=1e-3)
    np.testing.assert_allclose(np.diff(log.times), log.schema.time_step)


def test_a_run_may_go_on_with_planned_actions_alone():
    schema = read(RUN).schema
    plan = RUN | {name: np.where(ROWS < 4, RUN[name].astype(str), "") for name in ("pos", "vel")}
    log = load_log(save_csv("plan.csv", plan), schema, open_ended=True)
    assert (log.episodes.measured == (ROWS < 4)).all() and log.notes == ()
    np.testing.assert_array_equal(log.episodes.states, np.float32(TRUE[np.minimum(ROWS, 3)]))
    np.testing.assert_array_equal(log.episodes.actions[:-1, 0], np.float32(RUN["force"][:-1]))
    with pytest.raises(jaxwm.InputError, match="no finite number in 1,997 of 2,001 rows"):
        load_log("plan.csv", schema)


@pytest.mark.parametrize("lags", [(0, 0, 0), (0, 0.001, 0.003), (0, -0.004, -0.002)])
def test_sources_that_write_rows_of_their_own_are_merged(lags):
    names = ("pos", "vel", "force")
    sparse = {"time": np.concatenate([RUN["time"] + lag for lag in lags])}
    for index, name in enumerate(names):
        sparse[name] = np.where(np.arange(6003) // 2001 == index, np.tile(RUN[name], 3), np.nan)
    data = read(rows_of(sparse, np.argsort(sparse["time"], kind="stable"))).episodes
    assert data.bounds.tolist() == [0, 2001] and data.measured is None
    np.testing.assert_array_equal(data.states, np.float32(TRUE))
    np.testing.assert_array_equal(data.actions[:-1, 0], np.float32(RUN["force"][:-1]))
