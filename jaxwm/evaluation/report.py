"""Evaluate several models on the same windows, and compare them in pairs."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from jaxwm.arrays import Json
from jaxwm.backend.devices import whole_mesh
from jaxwm.data.dataset import Dataset, Subset
from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError
from jaxwm.evaluation.metrics import (
    calibration,
    interval,
    mean_of,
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

REPORT_VERSION = 2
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
    subset: Subset | None = None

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
        subset: Subset | None = None,
    ) -> "EvaluationData":
        """Score with the normaliser of `training` or, without it, of `episodes` themselves."""
        schema = schema or Schema.plain(*episodes.sizes)
        schema.check(episodes.sizes, name)
        basis = episodes if training is None else training
        schema.check(basis.sizes, "the training data")
        label = "the evaluated data" if training is None else "the training split"
        label += f" ({basis.episodes:,} episodes)"
        return cls(name, source, schema, episodes, basis.state_normalizer, label, subset)

    @classmethod
    def validation_of(cls, dataset: Dataset, split: str = "val") -> "EvaluationData":
        name, schema, source = f"{dataset.name} ({split})", dataset.schema, dataset.source
        data = cls.of(dataset.val, training=dataset.train, schema=schema, name=name, source=source)
        return replace(data, normalizer=dataset.normalizers[0], subset=dataset.subset)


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
) -> Json:
    """Score models on the same predicted rows, each from as much history as it wants.

    Args:
        models: one model, or several by name.
        data: a dataset is scored on its validation split.
        horizon: the steps in a rollout. Short episodes shorten it.
        max_windows: score this many evenly spaced rollouts. By default all are scored, or 16,384
            if a model samples.
        seed: for the noise of a model that samples.
        progress: is told how far the scoring is.

    Returns:
        The contents of report.json (docs/evaluation.md), with infinity where JSON has null.

    Raises:
        InputError: if a model does not fit the data, or a setting is out of range.
    """
    models = {"model": models} if isinstance(models, WorldModel) else models
    data = EvaluationData.validation_of(data) if isinstance(data, Dataset) else data
    if horizon < 1 or (max_windows is not None and max_windows < 1) or not 0 <= seed < 2**32:
        raise InputError("horizon and windows must be at least 1, and the seed from 0 to 2^32 - 1")
    if BASELINE in models:
        raise InputError(f"the name {BASELINE!r} is kept for the baseline")
    models = {name: m.for_data(data.task, data.schema) for name, m in models.items()}
    for name, model in models.items():
        data.schema.check(model.sizes, name)
    if max_windows is None and any(0 not in model.noise_shape for model in models.values()):
        max_windows = SAMPLED_WINDOWS
    context = max(model.context for model in models.values())
    windows_of = partial(Windows.of, data.episodes, data.schema, subset=data.subset)
    transitions = windows_of(1, context=context)
    windows = windows_of(horizon, max_windows, context=context)
    score = partial(score_windows, normalizer=data.normalizer, mesh=whole_mesh(), seed=seed)

    entries, means = [], {}
    for name, model in {**models, BASELINE: Unchanged(data.schema.sizes)}.items():
        one_step, one_step_means = _section(score(model, transitions), transitions)
        scores = score(model, windows, on_progress=partial(progress.advance, f"Scoring {name}"))
        rollout, rollout_means = _section(scores, windows)
        rollout["spread_of_32_windows"] = small_sample_spread(scores.by_window)
        rollout["largest_state"] = scores.largest_state
        rollout["by_step"] = _by_part(windows, scores.by_step)
        entry: Json = {"name": name, "one_step": one_step, "rollout": rollout}
        if scores.uncertainty is not None:
            entry["uncertainty"] = calibration(scores.uncertainty, scores.by_window)
        if name != BASELINE:
            entry["training"] = _training(model, data.episodes)
            entry["examples"] = _examples(model, windows, scores.by_window, seed)
        entries.append(entry)
        means[name] = {
            f"{section}{suffix}": mean
            for section, parts in (("one_step", one_step_means), ("rollout", rollout_means))
            for suffix, mean in parts.items()
        }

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


def _section(scores: Scores, windows: Windows) -> tuple[Json, dict[str, _Mean]]:
    """The figures for one window length, and its means for pairing, by the ending of their key."""
    errors, inside, schema = scores.by_window, windows.inside, windows.schema
    episodes = windows.data.episode_of(windows.starts)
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


def _training(model: WorldModel, episodes: Trajectories) -> Json:
    """What the model was trained on; the counts are None if its file does not say."""
    origin, scored = provenance_of(model), episodes.fingerprints
    seen = {"trained_on_episodes": origin.trained_on, "selected_on_episodes": origin.selected_on}
    return {"dataset": origin.name, "source": origin.source} | {
        key: None if known is None else sum(episode in known for episode in scored)
        for key, known in seen.items()
    }


def _examples(model: WorldModel, windows: Windows, errors: np.ndarray, seed: int) -> list[Json]:
    """True and predicted paths of the median window and of the worst one."""
    chosen = np.argsort(errors, kind="stable")[[len(errors) // 2, -1]]
    starts, data = windows.starts[chosen], windows.data
    states, actions, truth = windows.cut(model, starts)
    noise = window_noise(seed, starts, windows.horizon, model.noise_shape)
    predicted = np.asarray(model.rollout(states, actions, noise))
    episodes = data.episode_of(starts)
    return [
        {
            "kind": kind,
            "episode": int(episodes[index]),
            "first_row": int(starts[index] - data.bounds[episodes[index]]),
            "nmse": float(errors[chosen[index]]),
            "true": truth[index].tolist(),
            "predicted": predicted[index].tolist(),
        }
        for index, kind in enumerate(("typical", "worst"))
    ]
