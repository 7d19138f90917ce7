"""python -m experiments.evaluate"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tyro.conf import Positional

from experiments.command import Cluster, configure_jax, run_command
from jaxwm.errors import InputError
from jaxwm.ogbench.catalogue import DATASETS
from jaxwm.ogbench.tasks import SourceChoice
from jaxwm.progress import Progress

if TYPE_CHECKING:
    from jaxwm.evaluation.report import EvaluationData
    from jaxwm.models.provenance import Provenance


@dataclass(frozen=True)
class Options:
    """Score exports on the same held-out windows, and write report.json and report.html."""

    models: Positional[tuple[Path, ...]]
    """Exports (.pt), or run folders for their best model."""
    task: str | None = None
    """An OGBench dataset. Default: the one that the exports or --val-data name."""
    source: SourceChoice = "auto"
    """auto: the official files if they can be had, otherwise simulated data."""
    split: Literal["val", "test"] = "val"
    """test: simulated episodes that play no part in training or in choosing the best model."""
    val_data: Path | None = None
    """Score on this file, with its own normaliser unless --data or --source is given too."""
    data: Path | None = None
    """The training file, whose normaliser the scores use. Alone: score on its last tenth."""
    horizon: int = 100
    """Steps in a rollout."""
    windows: int | None = None
    """Score this many evenly spaced rollout windows. Default: all, or 16,384 with diffusion."""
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
    if not options.models:
        raise InputError("name at least one export or run folder")
    if options.split == "test" and (options.data or options.val_data):
        raise InputError("--split test is a task's own data, so it cannot go with your files")
    if options.data is not None and options.source != "auto":
        raise InputError("--source chooses a task's own data, so it cannot go with --data")
    configure_jax(options.cluster)
    import bridge
    from experiments.reports.evaluation_page import publish
    from experiments.reports.terminal import Terminal
    from jaxwm.backend.devices import is_writer, writer_first
    from jaxwm.evaluation.report import evaluate
    from jaxwm.models.provenance import provenance_of
    from jaxwm.runs.folder import RunFolder

    models, histories = dict[str, Any](), dict[str, Any]()
    sampling = {name: getattr(options, name) for name in ("schedule", "stabilization")}
    sampling = {name: value for name, value in sampling.items() if value is not None}
    for path in options.models:
        file = RunFolder(path).export_file("best") if path.is_dir() else path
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
            data = _data(options, [provenance_of(model) for model in models.values()], terminal)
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


def _data(options: Options, origins: Collection[Provenance], progress: Progress) -> EvaluationData:
    from jaxwm.data.readers import read_trajectories
    from jaxwm.data.schema import Schema
    from jaxwm.evaluation.report import EvaluationData
    from jaxwm.loading import identify, load_files, load_task
    from jaxwm.ogbench.cube.layout import subset_for

    def task_name() -> str:
        named = {name for origin in origins for name in origin.datasets if name in DATASETS}
        if options.task is None and len(named) != 1:
            raise InputError("the exports do not name one task; give --task or --val-data")
        return options.task or named.pop()

    file = options.val_data or options.data
    if file is None:
        dataset = load_task(task_name(), options.source, held_out=options.split, progress=progress)
        return EvaluationData.validation_of(dataset, options.split)

    name, source, known = identify(file, options.task)
    # The exports may name the columns; one that was trained without names has no say.
    schemas = {s for origin in origins for s in origin.schemas if s != Schema.plain(*s.sizes)}
    if options.task or source != "user":  # a task's columns are its own, whatever their width
        schemas = set()
    if known is None and len(schemas) > 1:
        raise InputError("the exports name more than one layout of the state; give --task")
    if options.data:
        dataset = load_files(options.data, options.val_data, options.task)
        basis, episodes = dataset.train, dataset.val
    else:
        episodes, basis = read_trajectories(file), None
        if options.source != "auto":
            basis = load_task(
                name if known else task_name(), options.source, progress=progress
            ).train
    schema = known or next(iter(schemas), None)
    return EvaluationData.of(
        episodes,
        training=basis,
        schema=schema,
        subset=subset_for(schema) if schema else None,
        name=file.name if options.val_data else f"{file.name} (last tenth)",
        source=source,
    )


def main(argv: Sequence[str] | None = None) -> None:
    run_command(Options, run, argv)


if __name__ == "__main__":
    main()
