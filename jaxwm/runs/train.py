"""Train a model from start to end, in memory or in a run folder, and get it back from one."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxwm.data.dataset import Dataset
from jaxwm.errors import InputError
from jaxwm.models.base import WorldModel
from jaxwm.models.storage import arrays_of, rebuild, settings_of
from jaxwm.progress import Progress
from jaxwm.models.provenance import training_metadata
from jaxwm.training.families import family_named
from jaxwm.training.model_job import model_job
from jaxwm.training.loop import Job, run_job
from jaxwm.training.recipes import Recipe, RecipeName, recipe_for
from jaxwm.runs.folder import Export, RunFolder, described


def train(
    data: Dataset | Sequence[Dataset],
    recipe: Recipe | RecipeName = "rollout",
    *,
    model: str = "mlp",
    seed: int = 0,
    init: WorldModel | None = None,
    out: str | Path | None = None,
    export: Export = lambda model, path: None,
    progress: Progress = Progress(),
) -> WorldModel:
    """Return the model with the lowest validation rollout error. Several datasets train jointly.

    With `out`, the run is kept in that folder and resumes from it; `export=bridge.save` adds
    the best and final exports to it.
    """
    datasets = [data] if isinstance(data, Dataset) else list(data)
    recipe = recipe_for(model, recipe) if isinstance(recipe, str) else recipe
    job = model_job(datasets, recipe, model, seed=seed, init=init, progress=progress)
    settings = run_settings(model, datasets, recipe, seed) | {"init": init and _digest(init)}
    metadata = training_metadata(datasets, recipe.name, seed, init)
    best: WorldModel = best_of(job, settings, metadata, out, export, progress)
    return best


def run_settings(
    model: str, datasets: Sequence[Dataset], recipe: Recipe, seed: int
) -> dict[str, Any]:
    """What has to be the same for a run to resume."""
    data = [dataset.summary() for dataset in datasets]
    return {"model": model, "recipe": asdict(recipe), "seed": seed, "data": data}


def best_of(
    job: Job,
    settings: Mapping[str, Any],
    metadata: dict[str, Any],
    out: str | Path | None,
    export: Export,
    progress: Progress,
) -> Any:
    """Run `job`, and return its best model with `metadata` and its scores attached."""
    if out is None:
        snapshot = run_job(job, progress=progress)
    else:
        blank = job.to_model(job.params)
        shape = {"architecture": settings_of(blank), "arrays": list(arrays_of(blank))}
        snapshot = RunFolder(Path(out)).train(
            job, {**settings, **shape}, metadata, export, progress
        )
    if snapshot.best_record is None:
        raise InputError("no validation gave a finite rollout error, so there is no best model")
    return described(snapshot.best, metadata, snapshot.best_record)


def model_from_run(run: RunFolder, which: str, progress: Progress = Progress()) -> Any:
    """The "best" or the "latest" model in a run's newest intact checkpoint."""
    stored = run.read()
    settings, (leaves, notes) = stored["settings"], run.newest_checkpoint(progress)
    if which == "best" and notes["best_record"] is None:
        raise InputError(f"{run.path} has no finite validation yet, so it has no best model")
    arrays = dict(zip(settings["arrays"], leaves[which], strict=True))
    model = rebuild(family_named(settings["model"]).model, settings["architecture"], arrays)
    return described(model, stored["metadata"], notes[f"{which}_record"] or {"step": notes["step"]})


def _digest(model: Any) -> str:
    leaves = (np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(model))
    return hashlib.sha256(b"".join(leaves)).hexdigest()[:16]
