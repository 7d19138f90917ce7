"""Train the MLP: a dataset and a recipe become a job for the loop."""

import hashlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxwm.data.dataset import Dataset
from jaxwm.data.normalizer import Normalizer
from jaxwm.devices import local_mesh
from jaxwm.errors import InputError
from jaxwm.evaluation.scoring import Windows
from jaxwm.evaluation.validation import SELECT_BY, make_validator
from jaxwm.models.base import WorldModel
from jaxwm.models.mlp import HIDDEN_SIZES, MlpModel, Params, init_params
from jaxwm.progress import Progress
from jaxwm.provenance import training_metadata
from jaxwm.training.batches import Sampler, epoch_sampler, random_sampler, updates_per_epoch
from jaxwm.training.conditioning import fit_conditioning, fold, renormalize, unfold
from jaxwm.training.difficulty import row_errors, weighted_starts
from jaxwm.training.loop import Job, Stage, run_job
from jaxwm.training.losses import MlpData, window_loss
from jaxwm.training.optimizers import make_optimizer
from jaxwm.training.recipes import ROLLOUT, Phase, Recipe
from jaxwm.training.relabelling import relabellings
from jaxwm.training.run_folder import Export, RunFolder, described

_CACHED_ROWS = 640  # their activations fit a core's L2 cache
_STATISTICS_ROWS = 200_000


def train_mlp(
    dataset: Dataset,
    recipe: Recipe = ROLLOUT,
    *,
    seed: int = 0,
    init: WorldModel | None = None,
    out: Path | None = None,
    export: Export = lambda model, path: None,
    progress: Progress = Progress(),
) -> MlpModel:
    """Return the model with the lowest validation rollout error.

    With `out`, the run is kept in that folder and resumes from it; `export=bridge.save` adds
    the best and final exports to it.
    """
    job = mlp_job(dataset, recipe, seed=seed, init=init, progress=progress)
    metadata = training_metadata(dataset, recipe.name, seed, init)
    if out is None:
        snapshot = run_job(job, progress=progress)
    else:
        settings = {
            "model": "mlp",
            "recipe": asdict(recipe),
            "seed": seed,
            "init": init and _digest(init),
            "data": dataset.summary(),
            "layers": len(job.params),
        }
        snapshot = RunFolder(out).train(job, settings, metadata, export, progress)
    if snapshot.best_record is None:
        raise InputError("no validation gave a finite rollout error, so there is no best model")
    best: MlpModel = described(snapshot.best, metadata, snapshot.best_record)
    return best


def model_from_run(run: RunFolder, which: str, progress: Progress = Progress()) -> MlpModel:
    """The "best" or the "latest" model in a run's newest intact checkpoint."""
    stored = run.read()
    leaves, notes = run.newest_checkpoint(progress)
    if which == "best" and notes["best_record"] is None:
        raise InputError(f"{run.path} has no finite validation yet, so it has no best model")
    unit = Normalizer(np.zeros(1), np.ones(1))
    blank = MlpModel.untrained(unit, unit, hidden=(1,) * (stored["settings"]["layers"] - 1))
    model = jax.tree.unflatten(jax.tree.structure(blank), leaves[which])
    record = notes[f"{which}_record"] or {"step": notes["step"]}
    result: MlpModel = described(model, stored["metadata"], record)
    return result


def mlp_job(
    dataset: Dataset,
    recipe: Recipe,
    *,
    seed: int = 0,
    init: WorldModel | None = None,
    mesh: Mesh | None = None,
    progress: Progress = Progress(),
) -> Job:
    if seed < 0:
        raise InputError(f"the seed must not be negative, and {seed} is")
    train, mesh = dataset.train, mesh or local_mesh()
    recipe = recipe.for_data(train.transitions)
    normalizers = Normalizer.fit(train.states), Normalizer.fit(train.actions)
    data = _prepare_data(dataset, recipe, normalizers)
    if init is None:
        features = data.conditioning.matrix if data.conditioning else data.rows
        params = init_params(seed, features.shape[1], train.sizes[0], HIDDEN_SIZES)
    elif not isinstance(init, MlpModel):
        raise InputError("only an MLP can be fine-tuned as an MLP")
    else:
        dataset.schema.check(init.sizes, "the model to fine-tune")
        recipe = recipe.for_fine_tuning()
        params = unfold(renormalize(init, *normalizers), data.conditioning)

    stages = tuple(
        _stage(dataset, recipe, phase, (seed, index), mesh, progress)
        for index, phase in enumerate(recipe.phases)
    )

    def to_model(ema: Params) -> MlpModel:
        return MlpModel(jax.device_get(jax.jit(fold)(ema, data.conditioning)), *normalizers)

    return Job(
        params=params,
        data=data,
        stages=stages,
        optimizer=make_optimizer(recipe, [stage.updates for stage in stages]),
        ema_decay=recipe.ema_decay,
        to_model=to_model,
        validate=make_validator(dataset.val, dataset.schema, normalizers[0], mesh),
        select_by=SELECT_BY,
        mesh=mesh,
        validate_start=init is not None,
    )


def _prepare_data(dataset: Dataset, recipe: Recipe, normalizers: tuple[Normalizer, ...]) -> MlpData:
    train, size = dataset.train, dataset.train.sizes[0]
    rows = np.concatenate([train.states, train.actions], axis=1)
    whole = Normalizer.beside(*normalizers)
    rows -= whole.offset  # in place, since the data may fill much of the memory
    rows /= whole.scale
    table = relabellings(dataset.schema, whole) if recipe.relabelled else None
    if not recipe.conditioned:
        return MlpData(rows, None, table)
    starts = train.window_starts(1)
    sample = starts[:: -(-len(starts) // _STATISTICS_ROWS)]
    steps = rows[sample + 1, :size] - rows[sample, :size]
    return MlpData(
        rows, fit_conditioning(rows[sample], steps, dataset.schema, normalizers[0]), table
    )


def _stage(
    dataset: Dataset,
    recipe: Recipe,
    phase: Phase,
    seed: tuple[int, int],
    mesh: Mesh,
    progress: Progress,
) -> Stage:
    train, schema = dataset.train, dataset.schema
    phase = replace(phase, horizon=train.fit_horizon(phase.horizon))
    if short := int((train.episode_steps < phase.horizon).sum()):
        progress.say(
            f"{short:,} of {train.episodes:,} episodes are too short for the phase with "
            f"{phase.horizon}-step windows, which leaves them out."
        )
    windows = Windows.of(train, schema, phase.horizon)

    def sampler(model: MlpModel) -> Sampler:
        if phase.epochs:
            return epoch_sampler(windows.starts, phase.batch, seed)
        errors = row_errors(model, train, schema, mesh) if phase.hard_share else None
        return random_sampler(weighted_starts(windows, errors, phase.hard_share), phase.batch, seed)

    # An unrolled step multiplies one row per window, and fewer than 32 rows waste the product.
    cpu_chunk = max(32 if phase.unrolled else 1, _CACHED_ROWS // phase.horizon)
    return Stage(
        updates=phase.epochs * updates_per_epoch(len(windows.starts), phase.batch) or phase.updates,
        sampler=sampler,
        loss=window_loss(recipe, phase),
        cpu_chunk=cpu_chunk,
        validations=phase.validations,
        cost=phase.batch * phase.horizon + 1000,  # the optimiser costs about 1,000 rows
    )


def _digest(model: Any) -> str:
    leaves = (np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(model))
    return hashlib.sha256(b"".join(leaves)).hexdigest()[:16]
