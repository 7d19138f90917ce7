"""Datasets, a model family and a recipe become a job for the loop."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh

from jaxwm.backend.devices import whole_mesh
from jaxwm.data.dataset import Dataset
from jaxwm.errors import InputError, check_counts
from jaxwm.evaluation.scoring import HORIZON, Windows
from jaxwm.evaluation.validation import SELECT_BY, make_validator
from jaxwm.models.base import WorldModel
from jaxwm.progress import Progress
from jaxwm.training.batches import (
    Sampler,
    epoch_sampler,
    random_sampler,
    side_by_side,
    updates_per_epoch,
)
from jaxwm.training.corpus import Corpus
from jaxwm.training.difficulty import row_errors, weighted_starts
from jaxwm.training.families import Family, family_named
from jaxwm.training.learner import Learner
from jaxwm.training.loop import Job, Stage
from jaxwm.training.optimizers import make_optimizer
from jaxwm.training.recipes import Phase, Recipe

MAX_HISTORY = 1000


def check_run(seed: int, history: int | None) -> None:
    """Raise an `InputError` for a seed or a history that no family can use."""
    if seed < 0:
        raise InputError(f"the seed must not be negative, and {seed} is")
    if history is not None:
        check_counts("training", MAX_HISTORY, history=history)


def model_job(
    datasets: Sequence[Dataset],
    recipe: Recipe,
    family: str | Family = "mlp",
    *,
    seed: int = 0,
    init: WorldModel | None = None,
    history: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress = Progress(),
) -> Job:
    """`train` explains the arguments."""
    check_run(seed, history)
    family = family_named(family) if isinstance(family, str) else family
    recipe = family.completed(recipe)
    corpus, mesh = Corpus.of(datasets, history), mesh or whole_mesh()
    recipe = recipe.for_data(corpus.transitions)
    if init is not None:
        recipe = recipe.for_fine_tuning()
    learner = family.learner(corpus, recipe, seed, init)
    model = learner.to_model(learner.params)
    if history is not None and model.context > history:
        raise InputError(
            f"this model needs {model.context} observed rows, and history is {history}"
        )
    stages = tuple(
        _stage(corpus, learner, phase, (seed, index), mesh, progress)
        for index, phase in enumerate(recipe.phases)
    )
    horizon = max(HORIZON, *(phase.horizon for phase in recipe.phases))
    return Job(
        params=learner.params,
        data=learner.data.for_model(model),
        stages=stages,
        optimizer=make_optimizer(recipe, [stage.updates for stage in stages], learner.members),
        ema_decay=recipe.ema_decay,
        to_model=lambda params: learner.to_model(jax.device_get(params)),
        validate=make_validator(corpus.datasets, mesh, model.context, horizon),
        select_by=SELECT_BY,
        mesh=mesh,
        validate_start=init is not None or learner.starts_fitted,
    )


def _stage(
    corpus: Corpus,
    learner: Learner,
    phase: Phase,
    seed: tuple[int, int],
    mesh: Mesh,
    progress: Progress,
) -> Stage:
    datasets = corpus.datasets
    phase = replace(phase, horizon=min(data.train.fit_horizon(phase.horizon) for data in datasets))
    steps = np.concatenate([data.train.episode_steps for data in datasets])
    if short := int((steps < phase.horizon).sum()):
        progress.say(
            f"{short:,} of {len(steps):,} episodes are too short for the phase with "
            f"{phase.horizon}-step windows, which leaves them out."
        )

    def starts_of(data: Dataset, model: WorldModel) -> np.ndarray:
        windows = Windows.of(data.train, data.schema, phase.horizon, subset=data.subset)
        if phase.epochs:
            return windows.starts
        errors = row_errors(model, data, mesh) if phase.hard_share else None
        return weighted_starts(windows, errors, phase.hard_share)

    def sampler(model: WorldModel) -> Sampler:
        parts = zip(datasets, corpus.first_rows[:-1], strict=True)
        starts = np.concatenate([starts_of(data, model) + first for data, first in parts])
        draw = partial(epoch_sampler if phase.epochs else random_sampler, starts, phase.batch)
        if not learner.members:
            return draw(seed)
        return side_by_side([draw((*seed, member)) for member in range(learner.members)])

    windows = int(np.maximum(steps - phase.horizon + 1, 0).sum())
    return Stage(
        updates=phase.updates or math.ceil(phase.epochs * updates_per_epoch(windows, phase.batch)),
        sampler=sampler,
        loss=learner.loss(phase),
        cpu_chunk=learner.cpu_chunk(phase),
        validations=phase.validations,
        cost=phase.batch * phase.horizon + 1000,  # the optimiser costs about 1,000 rows
    )
