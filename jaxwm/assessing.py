"""`evaluate`: choose the rows that are fair to score, add the linear baseline, and report."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Unpack

import numpy as np

from jaxwm.arrays import Json
from jaxwm.data.columns import ColumnChoices
from jaxwm.data.dataset import Dataset
from jaxwm.data.log import counted
from jaxwm.data.readers import Files, paths_of
from jaxwm.data.recording import Recording
from jaxwm.data.split import as_when_begun
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError
from jaxwm.evaluation.report import fitted, report_on
from jaxwm.evaluation.scored import EvaluationData
from jaxwm.evaluation.scoring import HORIZON
from jaxwm.families.linear import LinearModel, baseline_of, fit_linear
from jaxwm.loading import identify, load_files, load_log
from jaxwm.models.base import WorldModel
from jaxwm.models.provenance import Provenance, provenance_of, schema_of
from jaxwm.ogbench.catalogue import DATASETS
from jaxwm.ogbench.cube.layout import subset_for
from jaxwm.progress import Progress


def evaluate(
    models: WorldModel | Mapping[str, WorldModel],
    data: Dataset | EvaluationData | Files,
    *,
    horizon: int = HORIZON,
    max_windows: int | None = None,
    seed: int = 0,
    progress: Progress = Progress(),
    **columns: Unpack[ColumnChoices],
) -> Json:
    """Score models on the same predicted rows, each from as much history as it wants.

    On your own data the report also has a verdict, each column's error in its own unit, and a
    linear model as a second baseline.

    Args:
        models: one model, or several by name.
        data: a dataset is scored on its validation split. Files are read with the columns that
            the models remember, and scored on the rows that none of them was trained on.
        horizon: the steps in a rollout. Short episodes shorten it.
        max_windows: score this many evenly spaced rollouts. By default all are scored, up to
            65,536 of your own data, or 16,384 if a model samples.
        seed: for the noise of a model that samples.
        progress: is told how far the scoring is.
        **columns: for files whose headers differ from the models'; see `load_files`.

    Returns:
        The contents of report.json (docs/evaluation.md), with infinity where JSON has null.

    Raises:
        InputError: if a model does not fit the data, or a setting is out of range.
    """
    models = {"model": models} if isinstance(models, WorldModel) else models
    if not models:
        raise InputError("give at least one model")
    if not isinstance(data, Dataset | EvaluationData):
        data = unseen_rows(models.values(), data, **columns)
    elif columns:
        raise InputError(f"{next(iter(columns))}= is for files; this data is already loaded")
    data = EvaluationData.validation_of(data) if isinstance(data, Dataset) else data
    is_task = data.source != "user" or (data.task in DATASETS and not data.schema.names)
    own = data.unit_free or not is_task
    return report_on(
        models,
        data,
        by_column=own,
        linear=_linear_baseline(models, data) if own else None,
        horizon=horizon,
        max_windows=max_windows,
        seed=seed,
        progress=progress,
    )


def task_of(models: Collection[WorldModel], files: Files, task: str | None = None) -> str | None:
    """The OGBench task whose states `files` hold, if `task`, the files or the models say so."""
    name, source, _ = identify(paths_of(files)[0], task)
    if task or source != "user":
        return name
    origins = [provenance_of(model) for model in models]
    if any(o.unit_free or any(schema.names for schema in o.schemas) for o in origins):
        return None
    named = {name for origin in origins for name in origin.datasets}
    return named.pop() if len(named) == 1 and named <= DATASETS.keys() else None


def read_for(
    models: Collection[WorldModel],
    files: Files,
    task: str | None = None,
    *,
    open_ended: bool = False,
    **columns: Unpack[ColumnChoices],
) -> Recording:
    """Whole logs, read as the models' own were: the same columns, angles and rate."""
    task = task_of(models, files, task)
    schema = None if task else schema_of(models)
    recording = load_log(files, schema, task, open_ended=open_ended, **columns)
    if (names := recording.schema.names) and (time := columns.get("time")):
        names = replace(names, time=None if recording.times is None else time)
        return replace(recording, schema=replace(recording.schema, names=names))
    return recording


def split_for(
    models: Collection[WorldModel],
    files: Files,
    val_files: Files | None = None,
    task: str | None = None,
    **columns: Unpack[ColumnChoices],
) -> Dataset:
    """`load_files` with the models' columns, and with the split of one that was trained on them."""
    task = task_of(models, files, task)
    schema = None if task else schema_of(models)
    dataset = load_files(files, val_files, task, schema=schema, **columns)
    for origin in map(provenance_of, models):
        if _trained_on(origin, dataset):
            return dataset
        if len(origin.splits) == 2 and not origin.ranges and origin.source == "user":
            earlier = as_when_begun(dataset, origin.splits)  # as release 0.1.0 split it
            if _trained_on(origin, earlier):
                return earlier
    return dataset


def whole(
    recording: Recording, training: Trajectories | None = None, is_task: bool = False
) -> EvaluationData:
    """All of a recording, under the normaliser of `training` or else its own."""
    data = EvaluationData.of(
        recording.episodes,
        training=training,
        schema=recording.schema,
        name=recording.name + (f" ({Path(recording.runs[0].file).name})" if is_task else ""),
        source=recording.source,
        subset=subset_for(recording.schema),
        unit_free=not is_task,
    )
    return replace(data, labels=recording.labels, notes=recording.notes)


def unseen_rows(
    models: Collection[WorldModel],
    files: Files,
    task: str | None = None,
    **columns: Unpack[ColumnChoices],
) -> EvaluationData:
    """What is fair to score in `files`.

    Of a model's training data, that is the part which was held out; so too where no model says
    what it was trained on, and for a task's data. Of other logs it is every episode that no model
    was trained on or, if there is none, all of them.
    """
    origins = [o for o in map(provenance_of, models) if o.trained_on is not None]
    split = partial(split_for, models, files, None, task, **columns)
    if not origins or task_of(models, files, task):
        return EvaluationData.validation_of(split(), "held-out part")
    recording = read_for(models, files, **columns)
    seen = np.any([origin.trained_on_each(recording.episodes) for origin in origins], axis=0)
    # An export of 0.1.0 knows its episodes only as they were logged, before any mending.
    alike = seen.any() or any(origin.name == recording.name for origin in origins)
    if alike and recording.episodes.transitions >= 3:
        dataset = split()
        if any(_trained_on(origin, dataset) for origin in origins):
            return EvaluationData.validation_of(dataset, "held-out part")
    if seen.all() or not seen.any():
        return whole(recording)
    fresh, training = (_episodes(recording.episodes, chosen) for chosen in (~seen, seen))
    data = whole(replace(recording, episodes=fresh), training)
    left_out = f"Left out {counted(int(seen.sum()), 'episode')} that a model was trained on."
    labels = tuple(np.array(recording.labels)[~seen].tolist())
    return replace(data, labels=labels, notes=(left_out, *data.notes))


def _trained_on(origin: Provenance, dataset: Dataset) -> bool:
    return bool(origin.splits.get("train", {}).get("digest") == dataset.train.digest)


def _episodes(data: Trajectories, chosen: np.ndarray) -> Trajectories:
    """Those of the episodes that are `chosen` [E]."""
    lengths = np.diff(data.bounds)
    rows, bounds = np.repeat(chosen, lengths), np.append(0, np.cumsum(lengths[chosen]))
    measured = None if data.measured is None else data.measured[rows]
    return Trajectories(data.states[rows], data.actions[rows], bounds, measured)


def _linear_baseline(models: Mapping[str, WorldModel], data: EvaluationData) -> WorldModel | None:
    """The one that was fitted beside a model, or else one fitted to the training split.

    It is never fitted to the scored rows, so without either there is none.
    """
    context = max(fitted(model, name, data).context for name, model in models.items())
    stored = (baseline_of(model) for model in models.values())
    given = (model for model in models.values() if isinstance(model, LinearModel))
    for baseline in chain(stored, given):
        if baseline is not None and baseline.sizes == data.schema.sizes:
            return baseline
    if data.training is None:
        return None
    dataset = Dataset(data.task, "user", data.schema, data.training, data.episodes, unit_free=True)
    try:
        # What history the models' runs allowed is not known here, but it was no less than they use.
        return fit_linear(dataset, history=context)
    except InputError:  # the verdict says so, and the models are still worth scoring
        return None
