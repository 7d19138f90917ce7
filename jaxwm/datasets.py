"""From a task's name or a user's files to data that is ready for training or evaluation."""

from os import PathLike
from pathlib import Path

from jaxwm.cube.layout import cube_schema
from jaxwm.cube.sources import source_of, task_files
from jaxwm.cube.tasks import SourceChoice, cube_task
from jaxwm.data.dataset import Dataset, Source, hold_out
from jaxwm.data.npz import read_trajectories
from jaxwm.data.schema import Schema
from jaxwm.progress import Progress


def load_task(
    task: str,
    source: SourceChoice = "auto",
    *,
    simulated_fraction: float = 1.0,
    progress: Progress = Progress(),
) -> Dataset:
    """A cube task's official data if it can be had, and otherwise its simulated data."""
    cubes = cube_task(task)
    used, files = task_files(cubes, source, fraction=simulated_fraction, progress=progress)
    train, val = map(read_trajectories, files)
    return Dataset(cubes.name, used, cube_schema(cubes), train, val)


def load_files(
    data: str | PathLike[str], val_data: str | PathLike[str] | None = None, task: str | None = None
) -> Dataset:
    """Your own .npz files. Without `val_data`, the last tenth of the episodes is held out."""
    episodes = read_trajectories(Path(data))
    name, source, schema = identify(Path(data), task)
    train, val = (episodes, read_trajectories(Path(val_data))) if val_data else hold_out(episodes)
    return Dataset(name, source, schema or Schema.plain(*train.sizes), train, val)


def identify(path: Path, task: str | None = None) -> tuple[str, Source, Schema | None]:
    """A file's name, source and schema; only `task` or the file itself can name its columns."""
    source, recorded_task = source_of(path)
    if task := task or recorded_task:
        cubes = cube_task(task)
        return cubes.name, source, cube_schema(cubes)
    return path.stem, source, None
