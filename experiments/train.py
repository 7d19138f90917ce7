"""python -m experiments.train"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from experiments.columns import ColumnOptions
from experiments.command import Cluster, configure_jax, run_command
from jaxwm.errors import InputError
from jaxwm.ogbench.catalogue import dataset_named
from jaxwm.ogbench.tasks import SourceChoice
from jaxwm.progress import Progress
from jaxwm.training.families import FAMILIES, recipe_for
from jaxwm.training.recipes import OptimizerName, Products, Recipe, RecipeName

if TYPE_CHECKING:
    from jaxwm.data.dataset import Dataset
    from jaxwm.models.base import WorldModel

    ModelName = str
else:
    ModelName = Literal[("auto", *FAMILIES)]

_MOST_NOTES = 10


@dataclass(frozen=True)
class Options(ColumnOptions):
    """Train a world model and export it for PyTorch. Running the same command again resumes."""

    task: tuple[str, ...] = ()
    """An OGBench dataset, such as cube-single; several train jointly. With --data, its columns."""
    model: ModelName | None = None
    """Default: auto for your own logs, which tries the families and sizes; mlp for OGBench's."""
    minutes: float = 5
    """The time that auto plans for."""
    members: int | None = None
    """Of --model ensemble. Default: 5."""
    history: int | None = None
    """The most observed rows that the model may need; 1 means none before the present."""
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
    data: tuple[Path, ...] = ()
    """Your own logs: files, folders or patterns. `jaxwm inspect` shows how they are read."""
    val_data: tuple[Path, ...] = ()
    """Validation logs for --data. Default: about a tenth of it."""
    seed: int = 0
    """For the initial weights and the order of the batches."""
    cluster: Cluster = Cluster()  # noqa: RUF009
    out: Path | None = None
    """The run folder. Default: under runs/, named after the settings."""


def run(options: Options) -> None:
    if not options.task and not options.data:
        raise InputError("give --task (such as cube-single) or --data with your own logs")
    if not options.data and (own := ["val_data"] * bool(options.val_data) + [*options.columns()]):
        raise InputError(f"--{own[0].replace('_', '-')} needs --data")
    if options.data and options.source != "auto":
        raise InputError("--source chooses a task's own data, so it cannot go with --data")
    if options.data and len(options.task) > 1:
        raise InputError("--data holds one task's episodes, so it goes with at most one --task")
    if options.model == "auto" and _changes_the_recipe(options):
        raise InputError(
            "auto chooses its own length, optimiser and members; name a family instead"
        )

    configure_jax(options.cluster)
    import bridge
    from experiments.reports.evaluation_page import publish
    from experiments.reports.terminal import Terminal
    from jaxwm import evaluate, train
    from jaxwm.backend.devices import is_writer, writer_first
    from jaxwm.runs.folder import RunFolder
    from jaxwm.runs.train import datasets_for_run

    init = bridge.load(options.init) if options.init else None
    model, out = _model_and_folder(options, init)
    # auto has no recipe of its own, and reads the data as the MLP does.
    recipe, folder = _recipe(options, "mlp" if model == "auto" else model), RunFolder(out)
    with Terminal(quiet=not is_writer()) as terminal:
        with writer_first():
            datasets = _datasets(options, recipe, out, init, terminal)
        datasets = datasets_for_run(datasets, recipe, out)
        for data in datasets:
            _introduce(data, terminal)
        terminal.say(f"Model: {model}. Recipe: {recipe.name}. Folder: {out}")
        best = train(
            datasets,
            recipe if _changes_the_recipe(options) else options.recipe,
            model=model,
            minutes=options.minutes,
            history=options.history,
            seed=options.seed,
            init=init,
            out=out,
            export=bridge.save,
            progress=terminal,
        )
        name = folder.export_file("best").name
        reports = [evaluate({name: best}, data, progress=terminal) for data in datasets]
        if not is_writer():
            return
        for data, report in zip(datasets, reports, strict=True):
            records = [
                r | r.get("environments", {}).get(data.name, {}) for r in folder.validations()
            ]
            publish(report, {name: records}, out / data.name if datasets[1:] else out, terminal)
        for index, member in enumerate(getattr(best, "members", ())):
            bridge.save(member, out / f"world_model_member_{index}.pt")
        terminal.say(f"Best model: {folder.export_file('best')} (update {best.metadata['step']:,})")
        terminal.say(f"Last model: {folder.export_file('final')}\nLog: {folder.log_file}")


def _changes_the_recipe(options: Options) -> bool:
    changes = options.optimizer, options.products, options.members
    return options.length != 1 or any(change is not None for change in changes)


def _model_and_folder(options: Options, init: WorldModel | None) -> tuple[str, Path]:
    from jaxwm.auto.train import default_model
    from jaxwm.backend.devices import as_the_writer_has
    from jaxwm.data.readers import paths_of
    from jaxwm.loading import identify
    from jaxwm.runs.folder import RunFolder

    if options.model:
        return options.model, options.out or _default_folder(options, options.model)
    # Release 0.1.0 always chose the MLP, and the same command has to resume its runs.
    out, former = options.out, RunFolder(_default_folder(options, "mlp"))
    if out is None and former.settings_file.exists() and former.read()["version"] == 1:
        out = former.path
    own_logs = not options.task and identify(paths_of(options.data)[0])[1] == "user"
    model = default_model(own_logs and not _changes_the_recipe(options), options.recipe, init, out)
    model = as_the_writer_has(model)
    return model, out or _default_folder(options, model)


def _recipe(options: Options, model: str) -> Recipe:
    recipe = recipe_for(model, options.recipe).scaled(options.length)
    chosen = {name: getattr(options, name) for name in ("optimizer", "products")}
    if options.members is not None:
        network: Any = FAMILIES[model].network
        if not hasattr(network, "members"):
            raise InputError(f"--model {model} has no --members; an ensemble has")
        chosen["network"] = replace(network, members=options.members)
    return replace(recipe, **{name: value for name, value in chosen.items() if value is not None})


def _default_folder(options: Options, model: str) -> Path:
    from jaxwm.loading import name_of

    subject = [dataset_named(task).name for task in options.task]
    subject = [name_of(options.data)] if options.data else subject
    parts = [*subject, model, options.members, options.recipe]
    parts += [options.optimizer, options.products, options.history and f"history{options.history}"]
    parts += [None if options.length == 1 else f"length{options.length:g}"]
    parts += [f"from-{options.init.stem}" if options.init else None, f"seed{options.seed}"]
    return Path("runs", "-".join(str(part) for part in parts if part))


def _introduce(data: Dataset, progress: Progress) -> None:
    sizes = (
        f"{part.transitions:,} {use} steps in {part.episodes:,} episode{'s' * (part.episodes > 1)}"
        for use, part in (("training", data.train), ("validation", data.val))
    )
    progress.say(f"{data.name}, {data.source} data: {' and '.join(sizes)}.")
    for note in data.notes[:_MOST_NOTES]:
        progress.say(f"  {note}")
    if len(data.notes) > _MOST_NOTES:
        progress.say(f"  `jaxwm inspect` shows {len(data.notes) - _MOST_NOTES} more notes.")


def _datasets(
    options: Options, recipe: Recipe, out: Path, init: WorldModel | None, progress: Progress
) -> list[Dataset]:
    from jaxwm.loading import load_files, load_task
    from jaxwm.models.provenance import provenance_of
    from jaxwm.runs.folder import RunFolder

    if options.data:
        # A model that knows its columns is fine-tuned on those, at its own rate.
        named = [schema for schema in provenance_of(init).schemas if schema.names] if init else []
        task, schema = next(iter(options.task), None), named[0] if len(named) == 1 else None
        files = options.data, options.val_data or None
        return [load_files(*files, task, schema=schema, **options.columns())]
    # A run that began offline must not switch to the official data when the network is back.
    earlier = RunFolder(out).data_sources() if options.source == "auto" else []
    sources = [source for source in earlier if source != "user"] + [options.source] * len(
        options.task
    )
    return [
        load_task(task, source, simulated_fraction=recipe.simulated_fraction, progress=progress)
        for task, source in zip(options.task, sources, strict=False)
    ]


def main(argv: Sequence[str] | None = None) -> None:
    run_command(Options, run, argv)


if __name__ == "__main__":
    main()
