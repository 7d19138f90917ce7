"""Train a model from start to end, in memory or in a run folder, and get it back from one."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import jax
import numpy as np

from jaxwm.arrays import Json, PyTree
from jaxwm.data.dataset import Dataset
from jaxwm.data.split import as_when_begun
from jaxwm.errors import InputError
from jaxwm.models.base import WorldModel
from jaxwm.models.provenance import training_metadata
from jaxwm.models.storage import arrays_of, rebuild, settings_of
from jaxwm.progress import Progress
from jaxwm.runs.folder import Export, RunFolder, described
from jaxwm.training.families import family_named, recipe_for
from jaxwm.training.loop import Job, NotFinite, run_job
from jaxwm.training.model_job import model_job
from jaxwm.training.recipes import Recipe, RecipeName


def train(
    data: Dataset | Sequence[Dataset],
    recipe: Recipe | RecipeName = "rollout",
    *,
    model: str = "mlp",
    history: int | None = None,
    seed: int = 0,
    init: WorldModel | None = None,
    out: str | Path | None = None,
    export: Export = lambda model, path: None,
    progress: Progress = Progress(),
    notes: Json | None = None,
) -> WorldModel:
    """Train one family. `notes` join its exports' record; `jaxwm.train` explains the rest."""
    datasets = [data] if isinstance(data, Dataset) else list(data)
    recipe = recipe_for(model, recipe) if isinstance(recipe, str) else recipe
    recipe = family_named(model).completed(recipe)
    datasets = datasets_for_run(datasets, recipe, out)
    job = model_job(
        datasets, recipe, model, seed=seed, init=init, history=history, progress=progress
    )
    settings = run_settings(model, datasets, recipe, seed) | {"history": history}
    settings["init"] = init and _digest(init)
    metadata = training_metadata(datasets, recipe.name, seed, init)
    metadata["trajectory_metadata"] |= notes or {}
    best: WorldModel = best_of(job, settings, metadata, out, export, progress)
    return best


def datasets_for_run(
    datasets: Sequence[Dataset], recipe: Recipe, out: str | Path | None
) -> list[Dataset]:
    """With the split and the normaliser that the recipe, or a run that has begun, calls for."""
    if out is not None and (folder := RunFolder(Path(out))).settings_file.exists():
        begun = folder.read()
        stored = begun["settings"].get("data", ())
        if begun["version"] == 1 and len(stored) == len(datasets):
            datasets = list(map(as_when_begun, datasets, stored))
    if recipe.name == "reference":
        return [replace(dataset, unit_free=False) for dataset in datasets]
    return list(datasets)


def run_settings(model: str, datasets: Sequence[Dataset], recipe: Recipe, seed: int) -> Json:
    """What has to be the same for a run to resume."""
    data = [dataset.summary() for dataset in datasets]
    return {"model": model, "recipe": asdict(recipe), "seed": seed, "data": data}


def best_of(
    job: Job,
    settings: Json,
    metadata: Json,
    out: str | Path | None,
    export: Export,
    progress: Progress,
) -> PyTree:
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
        raise NotFinite("no validation gave a finite rollout error, so there is no best model")
    return described(snapshot.best, metadata, snapshot.best_record)


def model_from_run(run: RunFolder, which: str, progress: Progress = Progress()) -> WorldModel:
    """The "best" or the "latest" model in a run's newest intact checkpoint."""
    stored = run.read()
    settings, (leaves, notes) = stored["settings"], run.newest_checkpoint(progress)
    if which == "best" and notes["best_record"] is None:
        raise InputError(f"{run.path} has no finite validation yet, so it has no best model")
    arrays = dict(zip(settings["arrays"], leaves[which], strict=True))
    model = rebuild(family_named(settings["model"]).model, settings["architecture"], arrays)
    return described(model, stored["metadata"], notes[f"{which}_record"] or {"step": notes["step"]})


def _digest(model: PyTree) -> str:
    leaves = (np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(model))
    return hashlib.sha256(b"".join(leaves)).hexdigest()[:16]
