"""MATLAB's .mat files: named vectors and matrices, also as the fields of structs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxwm.data.readers.base import Stored, Table, check_size, reading, table_of
from jaxwm.data.readers.hdf5 import arrays_in


def open_matlab(path: Path) -> Table:
    import scipy.io

    with reading(path, "MATLAB"), path.open("rb") as file:
        try:
            is_hdf5 = scipy.io.matlab.matfile_version(file)[0] == 2
            if is_hdf5:  # MATLAB's -v7.3
                stored = {name.replace("/", "."): each for name, each in arrays_in(path).items()}
            else:
                check_size([shape for _, shape, _ in scipy.io.whosmat(file)], str(path))
                stored = dict(_arrays(scipy.io.loadmat(file, simplify_cells=True)))
        except scipy.io.matlab.MatReadError as error:
            raise ValueError(error) from None
    arrays = {name: _upright(each) for name, each in stored.items() if not name.startswith("#")}
    table = table_of(arrays, str(path), "MATLAB")
    return replace(table, layout=None) if is_hdf5 else table


def _arrays(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Stored]]:
    for name, value in variables.items():
        if isinstance(value, Mapping):
            yield from _arrays(value, f"{prefix}{name}.")
        elif not name.startswith("__"):
            array = np.empty(len(value), object) if isinstance(value, list) else np.asarray(value)
            yield prefix + name, Stored(array.shape, array.dtype, array.view)


def _upright(stored: Stored) -> Stored:
    """MATLAB has no convention for it, so time is taken to run along a matrix's longer side."""
    if len(stored.shape) != 2 or stored.shape[0] >= stored.shape[1]:
        return stored
    return Stored(stored.shape[::-1], stored.dtype, lambda: stored.load().T)
