"""From a task's name, a user's files or arrays to data that is ready for training or evaluation."""

import glob
import os.path
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from jaxwm.data.columns import NONE, ColumnChoices, Columns, IfPresent
from jaxwm.data.dataset import Dataset, Source
from jaxwm.data.layouts import from_arrays, from_episodes
from jaxwm.data.log import Log
from jaxwm.data.readers import Files, paths_of, read_log, read_trajectories
from jaxwm.data.recording import Recording, mended
from jaxwm.data.schema import Geometry, Schema
from jaxwm.data.split import hold_out
from jaxwm.data.trajectories import Trajectories
from jaxwm.data.writer import write_table
from jaxwm.errors import InputError
from jaxwm.ogbench.catalogue import dataset_named
from jaxwm.ogbench.cube.layout import subset_for
from jaxwm.ogbench.sources import source_of, task_files
from jaxwm.ogbench.tasks import SourceChoice, Split
from jaxwm.progress import Progress

__all__ = [
    "identify",
    "load_arrays",
    "load_files",
    "load_log",
    "load_task",
    "name_of",
    "write_table",
]

Arrays = Mapping[str, Any] | Iterable[Any]  # named arrays of rows, or episodes
Reader = Callable[[Columns], Log]


class _Subject(NamedTuple):
    """What is known of some data before it is read."""

    name: str
    source: Source
    schema: Schema | None = None
    is_task: bool = False  # one of OGBench's, which have no geometry and the published normaliser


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
    train, val = map(read_trajectories, files)
    schema = named.schema or Schema.plain(*train.sizes)
    return Dataset(named.name, used, schema, train, val, subset_for(schema))


def load_files(
    data: Files,
    val_data: Files | None = None,
    task: str | None = None,
    *,
    schema: Schema | None = None,
    **columns: Unpack[ColumnChoices],
) -> Dataset:
    """Your own logs, checked, mended and split. `Dataset.notes` says what was done.

    Args:
        data: a file, a folder, a pattern such as `logs/*.csv`, or a list of those.
        val_data: the same, for validation. Without it, about a tenth of `data` is held out.
        task: the OGBench task whose states these are.
        schema: a model's, to read the files as its own were read.
        **columns: `states`, `actions`, `time` and the other fields of `Columns`.

    Raises:
        InputError: if a file cannot be read, or is ambiguous. The message says how to settle it.
    """
    groups = [paths_of(files) for files in (data, val_data) if files is not None]
    subject = _subject(groups, task, schema)
    return _dataset(subject, [partial(read_log, paths) for paths in groups], Columns(**columns))


def load_log(
    data: Files,
    schema: Schema | None = None,
    task: str | None = None,
    *,
    open_ended: bool = False,
    **columns: Unpack[ColumnChoices],
) -> Recording:
    """Whole logs with no split, and with each row's time stamp and file. See `load_files`.

    With a model's `schema`, the columns are found by their names, its geometry holds, and runs at
    another rate are resampled or refused. `columns` overrule it. With `open_ended`, a run may go
    on with planned actions and empty states: those rows repeat the last state, as not `measured`.
    """
    paths = paths_of(data)
    subject, read = _subject([paths], task, schema), partial(read_log, paths)
    return _recording(subject, read, Columns(**columns), open_ended=open_ended)


def load_arrays(
    data: Arrays,
    val_data: Arrays | None = None,
    *,
    name: str = "arrays",
    schema: Schema | None = None,
    **columns: Unpack[ColumnChoices],
) -> Dataset:
    """The arrays that a file would hold, or a list of episodes; docs/data.md gives the layouts.

    They are checked, mended and split as by `load_files`, and never changed in place. Among the
    `columns`, `angles` and `quaternions` take names like `observations[2]`.
    """
    if named := {"states", "actions", "time", "episode"} & columns.keys():
        raise InputError(
            f"load_arrays takes no {named.pop()}=; it reads 'observations' and 'actions'"
        )

    readers = [
        partial(_from_memory, part if isinstance(part, Mapping) else list(part), label)
        for label, part in (("data", data), ("val_data", val_data))
        if part is not None
    ]
    return _dataset(_Subject(name, "user", schema), readers, Columns(**columns))


def identify(path: Path, task: str | None = None) -> tuple[str, Source, Schema | None]:
    """A file's name, source and schema; only `task` or the file itself can name its columns."""
    return _subject([[path]], task, None)[:3]


def name_of(paths: Sequence[Path]) -> str:
    """What some data is called: after its one file or folder, or the folder that holds them all."""
    common = Path(os.path.commonpath([os.path.abspath(path) for path in paths]))  # noqa: PTH100
    while glob.has_magic(common.name) and not common.exists():
        common = common.parent
    return common.stem or "logs"


def _subject(groups: Sequence[Sequence[Path]], task: str | None, schema: Schema | None) -> _Subject:
    """`groups` are the training files and perhaps the validation files."""
    name = task and dataset_named(task).name
    sources = {path: source_of(path) for paths in groups for path in paths}
    for path, (source, recorded) in sources.items():
        if recorded and name and dataset_named(recorded).name != name:
            raise InputError(f"{path} holds {source} {recorded} data, not {name}")
        name = name or (recorded and dataset_named(recorded).name)
    kinds = {sources[path][0] for path in groups[0]}
    source = kinds.pop() if len(kinds) == 1 else "user"
    if name:
        return _Subject(name, source, dataset_named(name).schema or schema, is_task=True)
    return _Subject(name_of(groups[0]), source, schema)


def _recording(
    subject: _Subject,
    read: Reader,
    columns: Columns,
    settled: bool = True,
    open_ended: bool = False,
) -> Recording:
    """`settled` says that the subject's schema is a model's, which leaves nothing to find."""
    name, source, known, is_task = subject
    if known and settled:
        columns = _as_before(known, columns)
    log = read(columns)
    if known:
        known.check((log.states.shape[1], log.actions.shape[1]), log.where)
    if source != "user":
        schema = known or Schema.plain(log.states.shape[1], log.actions.shape[1])
        return Recording.of(log, name, source, schema)
    overruled = columns.angles is not None or columns.quaternions is not None
    geometry = Geometry() if is_task else None
    if known and not overruled and (settled or known.geometry != Geometry()):
        geometry = known.geometry
    if is_task:
        columns = replace(columns, acts_on=columns.acts_on or "next-row")
    log, found = mended(log, columns, geometry, open_ended)
    if known:
        found = replace(
            known,
            geometry=found.geometry,
            time_step=found.time_step or known.time_step,
            acts_on_own_row=found.acts_on_own_row,
        )
    return Recording.of(log, name, source, found)


def _as_before(schema: Schema, columns: Columns) -> Columns:
    """`columns`, with what they leave open as it was for the data of `schema`."""
    acts_on = columns.acts_on or ("own-row" if schema.acts_on_own_row else "next-row")
    if (names := schema.names) is None:
        return replace(columns, acts_on=acts_on)
    time = columns.time or names.time
    return replace(
        columns,
        states=columns.states or names.states,
        actions=names.actions if columns.actions is None else columns.actions,
        time=time,
        episode=columns.episode or (names.episode and IfPresent(names.episode)),
        time_step=columns.time_step or (None if time in (None, NONE) else schema.time_step),
        acts_on=acts_on,
    )


def _dataset(subject: _Subject, readers: Sequence[Reader], columns: Columns) -> Dataset:
    settled = subject.schema is not None and subject.schema.names is not None
    first = _recording(subject, readers[0], columns, settled)
    notes, schema = first.notes, first.schema
    if readers[1:]:
        alike = replace(columns, angles=None, quaternions=None)
        if schema.names:  # a pattern could match other columns there
            alike = replace(alike, states=None, actions=None)
        second = _recording(subject._replace(schema=schema), readers[1], alike)
        (train, val), notes = (first.episodes, second.episodes), notes + second.notes
    else:
        train, val = hold_out(first.episodes, spread=len({run.file for run in first.runs}) > 1)
    as_logged = partial(_as_logged, readers, columns)
    dataset = Dataset(subject.name, subject.source, schema, train, val, subset_for(schema))
    return replace(dataset, unit_free=not subject.is_task, notes=notes, as_logged=as_logged)


def _as_logged(readers: Sequence[Reader], columns: Columns) -> list[Trajectories]:
    return [read(columns).trajectories() for read in readers]


def _from_memory(data: Arrays, label: str, _: Columns) -> Log:
    return from_arrays(data, label) if isinstance(data, Mapping) else from_episodes(data, label)
