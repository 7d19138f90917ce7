"""Train the finalists of a plan, and keep the best."""

import json
import math
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxwm.arrays import Json
from jaxwm.auto.folder import AutoFolder, plan_from
from jaxwm.auto.plan import Plan, make_plan, mlp_handicap
from jaxwm.auto.trials import Candidate
from jaxwm.backend.devices import as_the_writer_has, is_writer, whole_mesh
from jaxwm.data.dataset import Dataset
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError
from jaxwm.evaluation.validation import SELECT_BY, make_validator
from jaxwm.families.latent.model import LatentModel
from jaxwm.families.linear import POLISH, baseline_record
from jaxwm.files import exclusive, to_json
from jaxwm.models.base import WorldModel
from jaxwm.progress import Progress
from jaxwm.runs.folder import Export, RunFolder
from jaxwm.runs.train import model_from_run, train
from jaxwm.training.loop import NotFinite

MAX_MINUTES = 24 * 60
_FEW_HELD_OUT = 250  # transitions; fewer hold about one free run, which ranks models by chance


def choose(
    dataset: Dataset,
    recipe: str,
    *,
    history: int | None,
    seed: int,
    minutes: float,
    out: Path | None,
    export: Export,
    progress: Progress,
) -> WorldModel:
    """The best of the linear model and the plan's finalists. `train` explains the arguments."""
    if not 0 < minutes <= MAX_MINUTES:
        raise InputError(f"minutes must be above 0 and at most {MAX_MINUTES:,}, not {minutes}")
    request = {"recipe": recipe, "history": history, "seed": seed, "minutes": minutes}
    request = json.loads(to_json(request | {"data": dataset.summary()}))
    folder = AutoFolder(out) if out else None
    writing = folder if is_writer() else None
    with exclusive(writing.path / ".lock", writing.path) if writing else nullcontext():
        stored = as_the_writer_has(writing.stored_plan(request) if writing else None)
        plan = (
            plan_from(stored)
            if stored
            else make_plan(dataset, recipe, history, seed, minutes, progress)
        )
        if writing:
            writing.store(request, plan)
        models: dict[str, WorldModel] = {}
        if dataset.val.transitions < _FEW_HELD_OUT:
            dataset = _validated_on_all(dataset)
            plan.reasons.append(
                "So few rows are held out that the models were compared on all rows, "
                "those that they were trained on included."
            )
        notes: Json = {}
        finalists = [Candidate("linear", replace(POLISH, name=recipe), history), *plan.finalists]
        for finalist in finalists:
            progress.say(f"Training the {finalist.family} model.")
            try:
                models[finalist.family] = train(
                    dataset,
                    finalist.recipe,
                    model=finalist.family,
                    history=finalist.history,
                    seed=seed if models else 0,  # every run's baseline is the same
                    out=folder.finalist(finalist.family) if folder else None,
                    progress=progress,
                    notes=notes,
                )
            except NotFinite:
                if not models:
                    raise
                plan.reasons.append(f"The {finalist.family} model diverged in training.")
            notes = baseline_record(models["linear"])
            family, choice = _best(dataset, models, plan)
            # The first model is offered at once, so that a run which is stopped has left one.
            if writing and (finalist is finalists[-1] or not RunFolder(writing.path).is_taken()):
                writing.promote(family, choice)
                top = RunFolder(writing.path)
                export(model_from_run(top, "best"), top.export_file("best"))
                export(model_from_run(top, "latest"), top.export_file("final"))
    for sentence in choice:
        progress.say(sentence)
    metadata = models[family].metadata
    return replace(
        models[family], metadata=metadata | {"metrics": metadata["metrics"] | {"choice": choice}}
    )


def _validated_on_all(dataset: Dataset) -> Dataset:
    parts = dataset.train, dataset.val
    states, actions, measured = (
        np.concatenate(both)
        for both in zip(*((p.states, p.actions, _measured(p)) for p in parts), strict=True)
    )
    bounds = np.append(dataset.train.bounds, len(dataset.train.states) + dataset.val.bounds[1:])
    return replace(dataset, val=Trajectories(states, actions, bounds, measured))


def _measured(data: Trajectories) -> np.ndarray:
    return np.ones(len(data.states), bool) if data.measured is None else data.measured


def _best(dataset: Dataset, models: dict[str, WorldModel], plan: Plan) -> tuple[str, list[str]]:
    """The family with the lowest validation error on the same rows, and the reasons in words."""
    errors = dict.fromkeys(models, 1.0)
    steps = max(model.metadata["metrics"]["horizon"] for model in models.values())
    if len(models) > 1:
        context = max(model.context for model in models.values())
        validate = make_validator([dataset], whole_mesh(), context, steps)
        errors = {family: validate(model)[SELECT_BY] for family, model in models.items()}
    weighed = {
        name: e * (mlp_handicap(dataset) if name == "mlp" else 1) for name, e in errors.items()
    }
    family = min(
        weighed, key=lambda name: weighed[name] if math.isfinite(errors[name]) else math.inf
    )
    model = models[family]
    rows = "the present row alone" if model.context == 1 else f"the last {model.context} rows"
    choice = [f"Chose the {family} model, which predicts from {rows}."]
    choice += [
        f"On validation runs of up to {steps} steps, the {name} model has "
        f"{error / max(errors[family], 1e-30):,.3g} times its squared error."
        for name, error in errors.items()
        if name != family
    ]
    if errors.get("mlp", math.inf) < errors[family]:
        choice.append(
            "That is too small a gain for an MLP, which reads every column as a plain level."
        )
    if isinstance(model, LatentModel):
        choice += _described(model, dataset)
    return family, choice + plan.reasons


def _described(model: LatentModel, dataset: Dataset) -> list[str]:
    members, outputs = model.params["encoder"]["linear"]["bias"].shape
    averaged = f", and averages {members} members" if members > 1 else ""
    hidden = outputs - model.layout.move_size
    updates = f"{model.metadata['step']:,} updates"
    sentences = [f"It has a hidden state of size {hidden}{averaged}, after {updates}."]
    if unread := model.layout.unread:
        names = dataset.schema.names
        listed = ", ".join(
            names.states[column] if names else f"column {column}" for column in unread
        )
        sentences.append(f"The level of {listed} had no effect, so it is predicted but not read.")
    return sentences
