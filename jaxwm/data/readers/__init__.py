"""Find a user's files, and read each with the reader of its format."""

import glob
import importlib
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from jaxwm.data.columns import Columns, listing
from jaxwm.data.log import Finding, Log, joined
from jaxwm.data.readers.base import NoRowsError, Table, natural
from jaxwm.data.readers.lerobot import is_lerobot, open_lerobot
from jaxwm.data.readers.minari import is_minari, open_minari
from jaxwm.data.readers.npz import ORIGIN_KEY, ORIGIN_VERSION, read_origin
from jaxwm.data.readers.tables import log_of
from jaxwm.data.readers.zarr import is_zarr, open_zarr
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError

__all__ = [
    "ORIGIN_KEY",
    "ORIGIN_VERSION",
    "Files",
    "open_tables",
    "paths_of",
    "read_log",
    "read_origin",
    "read_trajectories",
]

Files = str | PathLike[str] | Sequence[str | PathLike[str]]  # files, folders or patterns

# The module of each format, which has an `open_<module>` and is imported when first needed.
_FORMATS = {
    "text": (".csv", ".tsv", ".tab", ".txt", ".dat", ".log"),
    "parquet": (".parquet", ".pq"),
    "matlab": (".mat",),
    "npz": (".npz",),
    "hdf5": (".h5", ".hdf5", ".hdf"),
}
_COMPRESSED = (".gz", ".bz2", ".zst")
_OFTEN_NOTES = (".txt", ".dat", ".log")  # in a folder, these count only where there is nothing else


def read_log(paths: Sequence[Path], columns: Columns = Columns()) -> Log:
    """The rows of `paths`, as they were logged.

    Raises:
        InputError: if a file cannot be read, or the columns are not named or not there.
    """
    tables, findings = open_tables(paths)
    layouts = [table.layout for table in tables if table.layout]
    if columns.states is None and len(layouts) == len(tables):
        if named := [role for role in ("actions", "time", "episode") if getattr(columns, role)]:
            raise InputError(f"--{named[0]} needs --states too, such as --states observations")
        log = joined([read() for read in layouts])
    else:
        log = log_of(tables, columns)
    return replace(log, findings=(*findings, *log.findings))


def read_trajectories(path: Path) -> Trajectories:
    """A file in one of the array layouts, exactly as it was logged."""
    return read_log([path]).trajectories()


def paths_of(data: Files) -> list[Path]:
    """With each pattern replaced by what it matches. A name that exists is never a pattern."""
    paths: list[Path] = []
    for path in map(Path, [data] if isinstance(data, str | PathLike) else data):
        path = path.expanduser()
        if path.exists() or not glob.has_magic(str(path)):
            paths.append(path)
        elif found := sorted(glob.glob(str(path), recursive=True), key=natural):  # noqa: PTH207
            paths += map(Path, found)
        else:
            raise InputError(f"no file matches {str(path)!r}")
    if not paths:
        raise InputError("name at least one file")
    return list(dict.fromkeys(paths))


def open_tables(paths: Sequence[Path]) -> tuple[list[Table], list[Finding]]:
    """A table for each file, and notes on the files of a folder that were passed over."""
    tables, findings = [], []
    for path in paths:
        if is_minari(path):
            tables.append(open_minari(path))
        elif is_lerobot(path):
            tables += open_lerobot(path)
        elif is_zarr(path):
            tables.append(open_zarr(path))
        elif path.is_dir():
            files, passed_over = _files_in(path)
            for file in files:
                try:
                    tables.append(_open(file))
                except NoRowsError:
                    passed_over.append(file)
            if not tables:
                raise InputError(f"{path} holds no rows of numbers")
            if passed_over:
                names = listing([file.name for file in passed_over], 3)
                findings.append(Finding(f"Left out {names}: empty, or saved in two formats"))
        else:
            tables.append(_open(path))
    return tables, findings


def _suffix(path: Path) -> str:
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in _COMPRESSED else suffix


def _open(path: Path) -> Table:
    module = next((name for name, suffixes in _FORMATS.items() if _suffix(path) in suffixes), None)
    if not path.exists():
        raise InputError(f"cannot read {path}: No such file or directory")
    if module is None and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            module = "npz" if any(name.endswith(".npy") for name in archive.namelist()) else None
    if module is None:
        known = ", ".join(suffixes[0] for suffixes in _FORMATS.values())
        raise InputError(f"{path} is in no format that jaxwm reads; save it as one of {known}")
    table: Table = getattr(importlib.import_module(f"{__name__}.{module}"), f"open_{module}")(path)
    return table


def _files_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """The logs in a folder or, if it has none, in the folders below; and those passed over."""
    known = {suffix for suffixes in _FORMATS.values() for suffix in suffixes}
    for suffixes in (known.difference(_OFTEN_NOTES), known):
        for pattern in ("*", "**/*"):
            files = [
                file
                for file in sorted(folder.glob(pattern), key=natural)
                if _suffix(file) in suffixes
                and file.is_file()
                and not any(part.startswith((".", "~$")) for part in file.relative_to(folder).parts)
            ]
            once = {file.with_suffix(""): file for file in files if file.stat().st_size}
            if kept := set(once.values()):
                return [f for f in files if f in kept], [f for f in files if f not in kept]
    held = sorted(entry.name for entry in folder.iterdir())
    raise InputError(
        f"{folder} has no log that jaxwm reads. It holds: {listing(held, 20) or 'nothing'}"
    )
