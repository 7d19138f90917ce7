"""From a task's name, a user's files or arrays to data that is ready for training or evaluation."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from jaxwm.data.dataset import Dataset, Source, hold_out
from jaxwm.data.layouts import from_arrays, from_episodes
from jaxwm.data.readers import read_trajectories
from jaxwm.data.schema import Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.ogbench.catalogue import dataset_named
from jaxwm.ogbench.cube.layout import cube_schema, subset_for
from jaxwm.ogbench.sources import source_of, task_files
from jaxwm.ogbench.tasks import SourceChoice, Split
from jaxwm.progress import Progress

Arrays = Mapping[str, Any] | Iterable[Any]  # named arrays of rows, or episodes


def load_task(
    task: str,
    source: SourceChoice = "auto",
    *,
    held_out: Split = "val",
    simulated_fraction: float = 1.0,
    progress: Progress = Progress(),
) -> Dataset:
    """An OGBench dataset's official files if they can be had, or else a cube task's simulation."""
    named = dataset_named(task)
    used, files = task_files(
        named, source, splits=("train", held_out), fraction=simulated_fraction, progress=progress
    )
    return _dataset(named.name, used, _schema_of(task), *map(read_trajectories, files))


def load_files(
    data: str | PathLike[str], val_data: str | PathLike[str] | None = None, task: str | None = None
) -> Dataset:
    """Your own files. Without `val_data`, the last tenth of the episodes is held out."""
    parts = [read_trajectories(Path(file)) for file in (data, val_data) if file]
    return _dataset(*identify(Path(data), task), *parts)


def load_arrays(
    data: Arrays,
    val_data: Arrays | None = None,
    *,
    name: str = "arrays",
    schema: Schema | None = None,
) -> Dataset:
    """The arrays that a file would hold, or a list of episodes; docs/data.md gives the layouts."""
    parts = [
        from_arrays(part, label) if isinstance(part, Mapping) else from_episodes(part, label)
        for label, part in (("data", data), ("val_data", val_data))
        if part is not None
    ]
    return _dataset(name, "user", schema, *parts)


def identify(path: Path, task: str | None = None) -> tuple[str, Source, Schema | None]:
    """A file's name, source and schema; only `task` or the file itself can name its columns."""
    source, recorded_task = source_of(path)
    if task := task or recorded_task:
        return dataset_named(task).name, source, _schema_of(task)
    return path.stem, source, None


def _schema_of(task: str) -> Schema | None:
    cubes = dataset_named(task).cubes
    return cube_schema(cubes) if cubes else None


def _dataset(name: str, source: Source, schema: Schema | None, *parts: Trajectories) -> Dataset:
    train, val = parts if len(parts) == 2 else hold_out(parts[0])
    schema = schema or Schema.plain(*train.sizes)
    return Dataset(name, source, schema, train, val, subset_for(schema))
