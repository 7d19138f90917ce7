"""Write named columns as a CSV file that is safe to open in a spreadsheet."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxwm.files import atomic_write

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def write_table(
    path: str | PathLike[str], columns: Mapping[str, np.ndarray | Sequence[Any]]
) -> None:
    """Write `columns`, each [N] numbers, dates or texts, under their names. NaN is left empty.

    A name or a text that a spreadsheet would run as a formula gets an apostrophe in front.
    """
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    def inert(array: pa.Array) -> pa.Array:
        is_text = pa.types.is_string(array.type)
        return pc.replace_substring_regex(array, _FORMULA, r"'\1") if is_text else array

    arrays = [inert(pa.array(values, from_pandas=True)) for values in columns.values()]
    with atomic_write(Path(path)) as file:
        pyarrow.csv.write_csv(pa.table(arrays, inert(pa.array(list(columns))).to_pylist()), file)
