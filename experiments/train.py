"""python -m experiments.train"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from experiments.command import configure_jax, run_command
from jaxwm.cube.tasks import SourceChoice, cube_task
from jaxwm.errors import InputError
from jaxwm.progress import Progress
from jaxwm.training.recipes import RECIPES, OptimizerName, Products, Recipe, RecipeName

if TYPE_CHECKING:
    from jaxwm.data.dataset import Dataset


@dataclass(frozen=True)
class Options:
    """Train a world model and export it for PyTorch. Running the same command again resumes."""

    task: str | None = None
    """cube-single, cube-double, cube-triple or cube-quadruple. With --data, names its columns."""
    model: Literal["mlp"] = "mlp"
    """The model family."""
    recipe: RecipeName = "rollout"
    """rollout: least drift. reference: the published protocol. quick: a first look."""
    optimizer: OptimizerName | None = None
    """Default: the recipe's."""
    products: Products | None = None
    """Precision of the matrix products in training. Default: the recipe's."""
    length: float = 1.0
    """Do this many times the recipe's work."""
    init: Path | None = None
    """An export to fine-tune."""
    source: SourceChoice = "auto"
    """auto: the official files if they can be had, otherwise simulated data."""
    data: Path | None = None
    """Your own .npz with observations, actions and terminals."""
    val_data: Path | None = None
    """Validation episodes for --data. Default: its last tenth."""
    seed: int = 0
    """For the initial weights and the order of the batches."""
    out: Path | None = None
    """The run folder. Default: under runs/, named after the settings."""


def run(options: Options) -> None:
    if options.task is None and options.data is None:
        raise InputError("give --task (such as cube-single) or --data FILE.npz")
    if options.data is None and options.val_data is not None:
        raise InputError("--val-data needs --data")
    if options.data is not None and options.source != "auto":
        raise InputError("--source chooses a task's own data, so it cannot go with --data")
    recipe = RECIPES[options.recipe].scaled(options.length)
    recipe = replace(
        recipe,
        optimizer=options.optimizer or recipe.optimizer,
        products=options.products or recipe.products,
    )
    out = options.out or _default_folder(options)

    configure_jax()
    import bridge
    from experiments.evaluation_page import publish
    from experiments.terminal import Terminal
    from jaxwm.evaluation.report import EvaluationData, evaluate
    from jaxwm.training.mlp import train_mlp
    from jaxwm.training.run_folder import RunFolder

    init, folder = bridge.load(options.init) if options.init else None, RunFolder(out)
    with Terminal() as terminal:
        dataset = _dataset(options, recipe, out, terminal)
        terminal.say(
            f"{dataset.name}, {dataset.source} data: {dataset.train.episodes:,} training and "
            f"{dataset.val.episodes:,} validation episodes. Recipe: {recipe.name}. Folder: {out}"
        )
        best = train_mlp(
            dataset,
            recipe,
            seed=options.seed,
            init=init,
            out=out,
            export=bridge.save,
            progress=terminal,
        )
        name = folder.export_file("best").name
        report = evaluate({name: best}, EvaluationData.validation_of(dataset), progress=terminal)
        publish(report, {name: folder.validations()}, out, terminal)
        terminal.say(f"Best model: {folder.export_file('best')} (update {best.metadata['step']:,})")
        terminal.say(f"Last model: {folder.export_file('final')}\nLog: {folder.log_file}")


def _default_folder(options: Options) -> Path:
    subject = options.data.stem if options.data else cube_task(options.task or "").name
    parts = [subject, options.model, options.recipe, options.optimizer, options.products]
    parts += [None if options.length == 1 else f"length{options.length:g}"]
    parts += [f"from-{options.init.stem}" if options.init else None, f"seed{options.seed}"]
    return Path("runs", "-".join(part for part in parts if part))


def _dataset(options: Options, recipe: Recipe, out: Path, progress: Progress) -> Dataset:
    from jaxwm.datasets import load_files, load_task
    from jaxwm.training.run_folder import RunFolder

    if options.data is not None:
        return load_files(options.data, options.val_data, options.task)
    source, folder = options.source, RunFolder(out)
    if source == "auto" and folder.settings_file.exists():
        # A run that began offline must not switch to the official data when the network is back.
        earlier = folder.read()["settings"]["data"]["source"]
        source = "auto" if earlier == "user" else earlier
    fraction = recipe.simulated_fraction
    return load_task(options.task or "", source, simulated_fraction=fraction, progress=progress)


def main(argv: Sequence[str] | None = None) -> None:
    run_command(Options, run, argv)


if __name__ == "__main__":
    main()
