"""Parquet tables. A column of lists of one length gives a column for each entry."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jaxwm.data.readers import arrow
from jaxwm.data.readers.base import (
    MAX_WIDTH,
    Cells,
    Request,
    Table,
    check_size,
    columns_of,
    reading,
)
from jaxwm.errors import InputError

_BATCH_ROWS = 2**17


def open_parquet(path: Path, entries: Mapping[str, Sequence[str]] | None = None) -> Table:
    """`entries` may name the entries of columns of lists."""
    headers, unusable = {}, []
    with reading(path, "Parquet"), path.open("rb") as raw, pq.ParquetFile(raw) as file:
        count = file.metadata.num_rows
        wordy = frozenset(
            f.name
            for f in file.schema_arrow
            if arrow.is_text(f.type) or pa.types.is_temporal(f.type)
        )
        for field in file.schema_arrow:
            width = 0 if pa.types.is_nested(field.type) or "binary" in str(field.type) else 1
            if _is_list(field.type) and count and not pa.types.is_nested(field.type.value_type):
                first = next(file.iter_batches(64, columns=[field.name])).column(0)
                width = pc.max(pc.list_value_length(first)).as_py() or 0
            names = tuple((entries or {}).get(field.name, ()))
            if 0 < width <= MAX_WIDTH:
                headers[field.name] = (
                    names if len(set(names)) == width else columns_of(field.name, width)
                )
            else:
                unusable.append(field.name)

    def read(request: Request) -> Cells:
        check_size([(count, len(request.columns))], str(path))
        wanted = [name for name in headers if {*headers[name]} & {*request.columns}]
        blocks, dated, first = [], False, 0
        with reading(path, "Parquet"), path.open("rb") as raw, pq.ParquetFile(raw) as file:
            for batch in file.iter_batches(_BATCH_ROWS, columns=wanted):
                columns: dict[str, pa.ChunkedArray] = {}
                for header in wanted:
                    columns |= _entries(
                        pa.chunked_array([batch[header]]), headers[header], path, first
                    )
                for name in {*request.columns} - {request.label}:
                    locate = partial(_place, path, first, name)
                    if name == request.time:
                        columns[name], dated = arrow.seconds(columns[name], locate)
                    else:
                        columns[name] = arrow.numbers(columns[name], locate)
                blocks.append(arrow.block_of(pa.table(columns), request))
                first += len(batch)
        return Cells(blocks, dated=dated)

    return Table(str(path), headers, read, unusable=tuple(unusable), wordy=wordy)


def _place(path: Path, first: int, name: str, index: int) -> str:
    return f"{path}, row {first + index}, column {name!r}"


def _is_list(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def _entries(
    column: pa.ChunkedArray, names: Sequence[str], path: Path, first: int
) -> dict[str, pa.ChunkedArray]:
    if not _is_list(column.type):
        return {names[0]: column}
    lengths = np.asarray(pc.list_value_length(column).fill_null(len(names)))
    if len(odd := np.flatnonzero(lengths != len(names))):
        raise InputError(
            f"{path}, row {first + odd[0]}: the list that holds {names[0]!r} has {lengths[odd[0]]} "
            f"entries, where others have {len(names)}"
        )
    return {name: pc.list_element(column, index) for index, name in enumerate(names)}
