"""python -m experiments.evaluate"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tyro.conf import Positional

from experiments.columns import ColumnOptions
from experiments.command import Cluster, configure_jax, run_command
from jaxwm.arrays import Json
from jaxwm.errors import InputError
from jaxwm.ogbench.catalogue import DATASETS
from jaxwm.ogbench.tasks import SourceChoice
from jaxwm.progress import Progress

if TYPE_CHECKING:
    from jaxwm.evaluation.scored import EvaluationData
    from jaxwm.models.base import WorldModel


@dataclass(frozen=True)
class Options(ColumnOptions):
    """Score models on data that they have not seen, and write report.json and report.html."""

    models: Positional[tuple[Path, ...]]
    """Exports (.pt), or run folders for their best model."""
    task: str | None = None
    """An OGBench dataset. Default: the one that the exports or --val-data name."""
    source: SourceChoice = "auto"
    """auto: the official files if they can be had, otherwise simulated data."""
    split: Literal["val", "test"] = "val"
    """test: simulated episodes that play no part in training or in choosing the best model."""
    data: tuple[Path, ...] = ()
    """Logs to score on, read with the model's columns. Rows that it was trained on are left out."""
    val_data: tuple[Path, ...] = ()
    """Score on all of these logs. --data or --source then names the training data."""
    horizon: int = 100
    """Steps in a rollout."""
    windows: int | None = None
    """Score this many evenly spaced rollout windows. Default: all, up to 65,536 of your logs."""
    passes: tuple[int, ...] = ()
    """Denoising passes of a diffusion model; several are compared. Default: 20."""
    schedule: Literal["autoregressive", "pyramid", "full"] | None = None
    """One token at a time (the default), a moving pyramid, or the whole sequence at once."""
    stabilization: float | None = None
    """The noise level, from 0 to 1, that a finished token is said to have. Default: 0."""
    seed: int = 0
    """For the noise of a model that samples."""
    cluster: Cluster = Cluster()  # noqa: RUF009
    out: Path = Path("runs/evaluate")
    """Where the report goes."""


def run(options: Options) -> None:
    options = _with_models_named_last(options)
    if not options.models:
        raise InputError("name at least one export or run folder")
    if options.split == "test" and (options.data or options.val_data):
        raise InputError("--split test is a task's own data, so it cannot go with your files")
    if options.data and options.source != "auto":
        raise InputError("--source chooses a task's own data, so it cannot go with --data")
    if not (options.data or options.val_data) and (named := [*options.columns()]):
        raise InputError(f"--{named[0].replace('_', '-')} needs --data")
    configure_jax(options.cluster)
    import bridge
    from experiments.reports.evaluation_page import publish
    from experiments.reports.page import check_replaceable
    from experiments.reports.terminal import Terminal
    from jaxwm.assessing import evaluate
    from jaxwm.backend.devices import is_writer, writer_first
    from jaxwm.runs.folder import RunFolder

    check_replaceable(options.out)
    models: dict[str, WorldModel] = {}
    histories: dict[str, list[Json]] = {}
    sampling = {name: getattr(options, name) for name in ("schedule", "stabilization")}
    sampling = {name: value for name, value in sampling.items() if value is not None}
    for path in options.models:
        file = export_in(path)
        model = bridge.load(file).for_sampling(**sampling)
        if options.passes and 0 not in model.noise_shape:
            models |= {f"{path}, passes {n}": model.for_sampling(passes=n) for n in options.passes}
        else:
            models[str(path)] = model
        folder = RunFolder(file.parent)
        from_run = file in (folder.export_file("best"), folder.export_file("final"))
        if from_run and folder.settings_file.exists() and folder.log_file.exists():
            histories[str(path)] = folder.validations()
    with Terminal(quiet=not is_writer()) as terminal:
        with writer_first():
            data = _data(options, models.values(), terminal)
        for note in data.notes:
            terminal.say(note)
        report = evaluate(
            models,
            data,
            horizon=options.horizon,
            max_windows=options.windows,
            seed=options.seed,
            progress=terminal,
        )
        if is_writer():
            publish(report, histories, options.out, terminal)


def export_in(path: Path) -> Path:
    """The file itself, or a run folder's best model."""
    from jaxwm.runs.folder import RunFolder

    return RunFolder(path).export_file("best") if path.is_dir() else path


def _with_models_named_last(options: Options) -> Options:
    """`--data log.npz model.pt` gives both to --data, which takes any number of files."""
    if options.models:
        return options
    found = [
        path
        for path in (*options.data[1:], *options.val_data[1:])
        if path.suffix == ".pt" or any(path.glob("world_model_*.pt"))
    ]
    data, val_data = (
        tuple(path for path in paths if path not in found)
        for paths in (options.data, options.val_data)
    )
    return replace(options, models=tuple(found), data=data, val_data=val_data)


def _data(options: Options, models: Collection[WorldModel], progress: Progress) -> EvaluationData:
    from jaxwm.assessing import read_for, split_for, task_of, unseen_rows, whole
    from jaxwm.evaluation.scored import EvaluationData
    from jaxwm.loading import load_task
    from jaxwm.models.provenance import provenance_of

    def task_name() -> str:
        named = {name for model in models for name in provenance_of(model).datasets}
        named &= DATASETS.keys()
        if options.task is None and len(named) != 1:
            raise InputError("give --data with the logs to score on, or an OGBench --task")
        return options.task or named.pop()

    task, columns = options.task, options.columns()
    if options.data and options.val_data:
        dataset = split_for(models, options.data, options.val_data, task, **columns)
        return EvaluationData.validation_of(dataset, options.val_data[0].name)
    if options.data:
        return unseen_rows(models, options.data, task, **columns)
    if not options.val_data:
        dataset = load_task(task_name(), options.source, held_out=options.split, progress=progress)
        return EvaluationData.validation_of(dataset, options.split)
    task = task_of(models, options.val_data, task)
    recording = read_for(models, options.val_data, task, **columns)
    if options.source == "auto":
        return whole(recording, is_task=task is not None)
    dataset = load_task(task or task_name(), options.source, progress=progress)
    return whole(replace(recording, name=dataset.name), dataset.train, is_task=True)


def main(argv: Sequence[str] | None = None) -> None:
    run_command(Options, run, argv)


if __name__ == "__main__":
    main()
