"""Evaluate several models on the same windows, and compare them in pairs."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from jaxwm.backend.devices import whole_mesh
from jaxwm.data.dataset import Dataset
from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError
from jaxwm.evaluation.metrics import (
    calibration,
    interval,
    resampled_means,
    small_sample_spread,
    summarize,
)
from jaxwm.evaluation.physical import UNITS
from jaxwm.evaluation.scoring import HORIZON, Scores, Windows, score_windows
from jaxwm.models.base import WorldModel
from jaxwm.models.provenance import provenance_of
from jaxwm.models.rollout import window_noise
from jaxwm.models.unchanged import Unchanged
from jaxwm.progress import Progress

REPORT_VERSION = 1
BASELINE = "nothing changes"
SAMPLED_WINDOWS = 16_384  # for all models, if any of them has to denoise each step


@dataclass(frozen=True)
class EvaluationData:
    """Episodes to score on, and the one normaliser that all models are scored with."""

    name: str
    source: str
    schema: Schema
    episodes: Trajectories
    normalizer: Normalizer
    normalizer_name: str

    @property
    def task(self) -> str:
        """The name without its split."""
        return self.name.rsplit(" (", 1)[0]

    @classmethod
    def of(
        cls,
        episodes: Trajectories,
        *,
        training: Trajectories | None = None,
        schema: Schema | None = None,
        name: str = "the given data",
        source: str = "user",
    ) -> "EvaluationData":
        """Score with the normaliser of `training` or, without it, of `episodes` themselves."""
        schema = schema or Schema.plain(*episodes.sizes)
        schema.check(episodes.sizes, name)
        basis = episodes if training is None else training
        schema.check(basis.sizes, "the training data")
        label = "the evaluated data" if training is None else "the training split"
        label += f" ({basis.episodes:,} episodes)"
        return cls(name, source, schema, episodes, basis.state_normalizer, label)

    @classmethod
    def validation_of(cls, dataset: Dataset, split: str = "val") -> "EvaluationData":
        name, schema, source = f"{dataset.name} ({split})", dataset.schema, dataset.source
        return cls.of(dataset.val, training=dataset.train, schema=schema, name=name, source=source)


class _Mean(NamedTuple):
    value: float
    resampled: np.ndarray  # [RESAMPLES], on the same draws for every model


def evaluate(
    models: WorldModel | Mapping[str, WorldModel],
    data: Dataset | EvaluationData,
    *,
    horizon: int = HORIZON,
    max_windows: int | None = None,
    seed: int = 0,
    progress: Progress = Progress(),
) -> dict[str, Any]:
    """The contents of report.json (docs/evaluation.md), with infinity where JSON has null.

    A `Dataset` is scored on its validation split.
    """
    models = {"model": models} if isinstance(models, WorldModel) else models
    data = EvaluationData.validation_of(data) if isinstance(data, Dataset) else data
    if horizon < 1 or (max_windows is not None and max_windows < 1) or not 0 <= seed < 2**32:
        raise InputError("horizon and windows must be at least 1, and the seed from 0 to 2^32 - 1")
    if BASELINE in models:
        raise InputError(f"the name {BASELINE!r} is kept for the baseline")
    models = {name: m.for_data(data.task, data.schema.sizes[0]) for name, m in models.items()}
    for name, model in models.items():
        data.schema.check(model.sizes, name)
    if max_windows is None and any(0 not in model.noise_shape for model in models.values()):
        max_windows = SAMPLED_WINDOWS
    transitions = Windows.of(data.episodes, data.schema, 1)
    windows = Windows.of(data.episodes, data.schema, horizon, max_windows)
    score = partial(score_windows, normalizer=data.normalizer, mesh=whole_mesh(), seed=seed)

    entries, means = [], {}
    for name, model in {**models, BASELINE: Unchanged(data.schema.sizes)}.items():
        one_step, one_step_means = _section(score(model, transitions), transitions)
        scores = score(model, windows, on_progress=partial(progress.advance, f"Scoring {name}"))
        rollout, rollout_means = _section(scores, windows)
        rollout["spread_of_32_windows"] = small_sample_spread(scores.by_window)
        rollout["largest_state"] = scores.largest_state
        rollout["by_step"] = dict(zip(("all", "upright"), scores.by_step.tolist(), strict=True))
        entry: dict[str, Any] = {"name": name, "one_step": one_step, "rollout": rollout}
        if scores.uncertainty is not None:
            entry["uncertainty"] = calibration(scores.uncertainty, scores.by_window)
        if name != BASELINE:
            entry["training"] = _training(model, data.episodes)
            entry["examples"] = _examples(model, windows, scores.by_window, seed)
        entries.append(entry)
        means[name] = dict(
            zip(
                ("one_step", "one_step_upright", "rollout", "rollout_upright"),
                (*one_step_means, *rollout_means),
                strict=True,
            )
        )

    return {
        "version": REPORT_VERSION,
        "data": _describe(data, transitions, windows),
        "models": entries,
        "comparisons": [
            {"model": name, "against": other}
            | {key: _ratio(means[other][key], mean) for key, mean in means[name].items()}
            for name, other in permutations(means, 2)
            if name != BASELINE
        ],
    }


def _describe(data: EvaluationData, transitions: Windows, windows: Windows) -> dict[str, Any]:
    return {
        "name": data.name,
        "source": data.source,
        "normalizer": data.normalizer_name,
        "episodes": data.episodes.episodes,
        "episodes_too_short": int((data.episodes.episode_steps < windows.horizon).sum()),
        "transitions": len(transitions.starts),
        "horizon": windows.horizon,
        "windows": len(windows.starts),
        "windows_available": len(data.episodes.window_starts(windows.horizon)),
        "upright_windows": int(windows.upright.sum()),
        "fields": [asdict(field) for field in data.schema.fields],
    }


def _section(scores: Scores, windows: Windows) -> tuple[dict[str, Any], list[_Mean]]:
    """The figures for one window length, and its all-window and upright means for pairing."""
    errors, upright, schema = scores.by_window, windows.upright, windows.schema
    episodes = windows.data.episode_of(windows.starts)
    section = summarize(errors, upright)
    means = [
        _Mean(section["mean"], resampled_means(errors, episodes)),
        _Mean(section["upright_mean"], resampled_means(errors[upright], episodes[upright])),
    ]
    section["mean_interval"], section["upright_interval"] = (interval(m.resampled) for m in means)
    section["by_field"] = {}
    for field in schema.fields:
        nmse = scores.by_column[:, schema.columns(field.name)].mean(axis=1).tolist()
        section["by_field"][field.name] = dict(zip(("all", "upright"), nmse, strict=True))
        if (distances := scores.physical.get(field.name)) is not None:
            section["by_field"][field.name]["last_step"] = {
                "unit": UNITS[field.kind],
                "mean": float(distances.mean(dtype=np.float64)),
                "median": float(np.median(distances)),
            }
    return section, means


def _ratio(other: _Mean, model: _Mean) -> dict[str, Any]:
    """How many times lower the model's error is than the other's."""
    with np.errstate(all="ignore"):
        ratio = float(np.divide(other.value, model.value))
        return {"ratio": ratio, "interval": interval(other.resampled / model.resampled)}


def _training(model: WorldModel, episodes: Trajectories) -> dict[str, Any]:
    """What the model was trained on; the counts are None if its file does not say."""
    origin, scored = provenance_of(model), episodes.fingerprints
    seen = {"trained_on_episodes": origin.trained_on, "selected_on_episodes": origin.selected_on}
    return {"dataset": origin.name, "source": origin.source} | {
        key: None if known is None else sum(episode in known for episode in scored)
        for key, known in seen.items()
    }


def _examples(
    model: WorldModel, windows: Windows, errors: np.ndarray, seed: int
) -> list[dict[str, Any]]:
    """True and predicted paths of the median window and of the worst one."""
    chosen = np.argsort(errors, kind="stable")[[len(errors) // 2, -1]]
    starts, data = windows.starts[chosen], windows.data
    rows = starts[:, None] + np.arange(windows.horizon)
    noise = window_noise(seed, starts, windows.horizon, model.noise_shape)
    predicted = np.asarray(model.rollout(data.states[starts], data.actions[rows], noise))
    episodes = data.episode_of(starts)
    return [
        {
            "kind": kind,
            "episode": int(episodes[index]),
            "first_row": int(starts[index] - data.bounds[episodes[index]]),
            "nmse": float(errors[chosen[index]]),
            "true": data.states[rows[index] + 1].tolist(),
            "predicted": predicted[index].tolist(),
        }
        for index, kind in enumerate(("typical", "worst"))
    ]
