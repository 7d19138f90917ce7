"""Evaluate several models on the same windows, and compare them in pairs."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from jaxwm.arrays import Json
from jaxwm.backend.devices import whole_mesh
from jaxwm.errors import InputError
from jaxwm.evaluation.columns import BASELINE, LINEAR, column_figures
from jaxwm.evaluation.coverage import outside_training_range, overlap
from jaxwm.evaluation.metrics import (
    calibration,
    independent_groups,
    interval,
    mean_of,
    resampled_means,
    small_sample_spread,
    summarize,
)
from jaxwm.evaluation.paths import column_paths, examples
from jaxwm.evaluation.physical import UNITS
from jaxwm.evaluation.quantities import column_names, time_unit
from jaxwm.evaluation.scored import EvaluationData
from jaxwm.evaluation.scoring import HORIZON, Misses, Scores, Windows, score_windows
from jaxwm.evaluation.still import still_columns
from jaxwm.evaluation.verdict import verdict
from jaxwm.models.base import WorldModel
from jaxwm.models.provenance import check_reads_alike, provenance_of
from jaxwm.models.unchanged import Unchanged
from jaxwm.progress import Progress

REPORT_VERSION = 2
SAMPLED_WINDOWS = 16_384  # for all models, if any of them has to denoise each step
OWN_WINDOWS = 65_536  # of a user's data, which may have millions
_FEWEST_GROUPS = 4  # with fewer, an interval would be far too narrow


class _Mean(NamedTuple):
    value: float
    resampled: np.ndarray  # [RESAMPLES], on the same draws for every model


def report_on(
    models: Mapping[str, WorldModel],
    data: EvaluationData,
    *,
    by_column: bool = False,
    linear: WorldModel | None = None,
    horizon: int = HORIZON,
    max_windows: int | None = None,
    seed: int = 0,
    progress: Progress = Progress(),
) -> Json:
    """The work of `jaxwm.evaluate`, which describes the other arguments and the result.

    `by_column` adds what a report on a user's own data has, with `linear` as a second baseline.
    """
    if horizon < 1 or (max_windows is not None and max_windows < 1) or not 0 <= seed < 2**32:
        raise InputError("horizon and windows must be at least 1, and the seed from 0 to 2^32 - 1")
    if taken := [name for name in (BASELINE, LINEAR) if name in models]:
        raise InputError(f"the name {taken[0]!r} is kept for the baseline")
    given, models = models, {name: fitted(m, name, data) for name, m in models.items()}
    baselines = {LINEAR: linear} if linear else {}
    everyone = {**models, **baselines, BASELINE: Unchanged(data.schema.sizes)}

    if max_windows is None and any(0 not in model.noise_shape for model in models.values()):
        max_windows = SAMPLED_WINDOWS
    most = OWN_WINDOWS if by_column else None
    context = max(model.context for model in everyone.values())
    windows_of = partial(Windows.of, data.episodes, data.schema, subset=data.subset)
    transitions = windows_of(1, most and 4 * most, context=context)
    windows = windows_of(horizon, max_windows or most, context=context)
    groups, resampled = _groups(windows, by_column)
    parts = [part for part in (data.episodes, data.training) if part is not None]
    ignored = still_columns(data.schema.geometry, *parts) if data.unit_free else ()
    score = partial(
        score_windows, normalizer=data.normalizer, mesh=whole_mesh(), seed=seed, ignored=ignored
    )

    entries, means, misses = {}, {}, {}
    for name, model in everyone.items():
        one_step, one_step_means = _section(score(model, transitions), transitions, groups)
        advance = partial(progress.advance, f"Scoring {name}")
        scores = score(model, windows, on_progress=advance, in_own_units=by_column)
        rollout, rollout_means = _section(scores, windows, groups)
        rollout["spread_of_32_windows"] = small_sample_spread(scores.by_window)
        rollout["largest_state"] = scores.largest_state
        rollout["by_step"] = _by_part(windows, scores.by_step)
        entry: Json = {"name": name, "one_step": one_step, "rollout": rollout}
        if scores.uncertainty is not None:
            entry["uncertainty"] = calibration(scores.uncertainty, scores.by_window)
        if name in models:
            entry["training"] = overlap(given[name], data.episodes)
            entry["examples"] = examples(model, windows, scores.by_window, seed)
        if scores.misses:
            misses[name] = scores.misses
        entries[name] = entry
        means[name] = {
            f"{section}{suffix}": mean
            for section, parts in (("one_step", one_step_means), ("rollout", rollout_means))
            for suffix, mean in parts.items()
        }

    report: Json = {
        "version": REPORT_VERSION,
        "data": _describe(data, transitions, windows),
        "models": [entry for name, entry in entries.items() if name != LINEAR],
        "comparisons": [
            {"model": name, "against": other}
            | {key: _ratio(means[other][key], mean) for key, mean in means[name].items()}
            for name, other in permutations(means, 2)
            if name in models
        ],
    }
    if not by_column:
        return report

    states, actions = column_names(data.schema)
    report["data"] |= {
        "states": list(states),
        "actions": list(actions),
        "time_step": data.schema.time_step,
        "time_unit": time_unit(data.schema),
        "training_given": data.training is not None,
        "intervals_from": resampled,
        "left_out_of_nmse": [states[column] for column in ignored],
        "notes": list(data.notes),
    }
    report["linear"] = entries[LINEAR] | {"context": linear.context} if linear else None
    report["columns"] = column_figures(misses, windows, groups[windows.starts])
    drawn = {**models, **baselines}
    paths = column_paths(drawn, windows, misses[next(iter(drawn))], data.labels, seed)
    for column, each in zip(report["columns"], paths, strict=True):
        column["paths"] = each
    for name, model in given.items():
        entry = entries[name]
        outside = outside_training_range(model, data.episodes, data.schema, data.training)
        entry["training"] |= {"outside_range": outside, "choice": _choice(model)}
        entry["context"] = model.context
        entry["is_linear_model"] = LINEAR in misses and _same(misses[name], misses[LINEAR])
        entry["verdict"] = verdict(report, entry)
    return report


def fitted(model: WorldModel, name: str, data: EvaluationData) -> WorldModel:
    """`model` set to `data`, or an `InputError` that calls it `name` if the two do not fit."""
    trained = provenance_of(model).schemas
    model = model.for_data(data.task, data.schema)
    data.schema.check(model.sizes, name)
    if len(trained) == 1:
        check_reads_alike(trained[0], data.schema, name, data.name)
    return model


def _groups(windows: Windows, by_column: bool) -> tuple[np.ndarray, str | None]:
    """[N] which rows' windows are resampled together, and what those groups are."""
    data, before = windows.data, windows.context - 1
    if not by_column:
        return data.episode_of(np.arange(len(data.states))), "episodes"
    groups, kind = independent_groups(data.bounds, before + windows.horizon)
    groups = np.roll(groups, before)  # from a window's first row to its present one
    if len(np.unique(groups[windows.starts])) < _FEWEST_GROUPS:
        return np.zeros_like(groups), None
    return groups, kind


def _same(first: Misses, second: Misses) -> bool:
    return bool(np.allclose(first.by_step, second.by_step, rtol=1e-6, atol=0, equal_nan=True))


def _choice(model: WorldModel) -> list[str]:
    """Why training chose this model, if it says. Another producer's entries may hold anything."""
    metrics = model.metadata.get("metrics")
    choice = metrics.get("choice") if isinstance(metrics, dict) else None
    return [str(line) for line in choice] if isinstance(choice, list | tuple) else []


def _describe(data: EvaluationData, transitions: Windows, windows: Windows) -> Json:
    steps, subset = windows.context - 1 + windows.horizon, data.subset
    return {
        "name": data.name,
        "source": data.source,
        "normalizer": data.normalizer_name,
        "episodes": data.episodes.episodes,
        "episodes_too_short": int((data.episodes.episode_steps < steps).sum()),
        "transitions": len(transitions.starts),
        "horizon": windows.horizon,
        "windows": len(windows.starts),
        "windows_available": len(data.episodes.window_starts(steps)),
        "context": windows.context,
        "subset": subset and {"name": subset.name, "meaning": subset.meaning},
        **({f"{subset.name}_windows": int(windows.inside.sum())} if subset else {}),
        "fields": [asdict(field) for field in data.schema.fields],
    }


def _by_part(windows: Windows, figures: np.ndarray) -> Json:
    """[2, ...] over all windows and over the subset's -> the same by name."""
    names = ["all", windows.subset.name] if windows.subset else ["all"]
    return dict(zip(names, figures.tolist(), strict=False))


def _section(scores: Scores, windows: Windows, groups: np.ndarray) -> tuple[Json, dict[str, _Mean]]:
    """The figures for one window length, and its means for pairing, by the ending of their key.

    `groups` [N] says which rows' windows are resampled together.
    """
    errors, inside, schema = scores.by_window, windows.inside, windows.schema
    episodes = groups[windows.starts]
    section = summarize(errors)
    means = {"": _Mean(section["mean"], resampled_means(errors, episodes))}
    section["mean_interval"] = interval(means[""].resampled)
    if subset := windows.subset:
        mean = _Mean(mean_of(errors[inside]), resampled_means(errors[inside], episodes[inside]))
        means[f"_{subset.name}"] = mean
        section[f"{subset.name}_mean"] = mean.value
        section[f"{subset.name}_interval"] = interval(mean.resampled)
    section["by_field"] = {}
    for field in schema.fields:
        nmse = scores.by_column[:, schema.columns(field.name)].mean(axis=1)
        section["by_field"][field.name] = _by_part(windows, nmse)
        if (distances := scores.physical.get(field.name)) is not None:
            section["by_field"][field.name]["last_step"] = {
                "unit": UNITS[field.kind],
                "mean": float(distances.mean(dtype=np.float64)),
                "median": float(np.median(distances)),
            }
    return section, means


def _ratio(other: _Mean, model: _Mean) -> Json:
    """How many times lower the model's error is than the other's."""
    with np.errstate(all="ignore"):
        ratio = float(np.divide(other.value, model.value))
        return {"ratio": ratio, "interval": interval(other.resampled / model.resampled)}
