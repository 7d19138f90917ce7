"""Tables as text: CSV, TSV and aligned columns, also compressed."""

import io
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from jaxwm.data.readers import arrow, base
from jaxwm.data.readers.base import Cells, Request, Table, reading
from jaxwm.data.readers.text_layout import BLANKS, TextLayout, layout_of, rows_of, single_spaced
from jaxwm.errors import InputError

_HEAD_BYTES, _HEAD_LINES = 2**19, 400
_SLAB_BYTES, _BLOCK_BYTES = 2**24, 2**20
_ISO = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d{1,9})?(Z|[-+]\d\d:?\d\d)?")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def open_text(path: Path) -> Table:
    with reading(path, "text"), pa.input_stream(path) as stream:
        if path.stat().st_size > 4 * base.MAX_BYTES:
            raise InputError(f"{path} exceeds the limit of {base.MAX_BYTES >> 28} GiB of text")
        raw = stream.read(_HEAD_BYTES)
    whole = len(raw) < _HEAD_BYTES
    raw = (
        raw
        if whole
        else raw[: max(raw.rfind(b"\n"), raw.rfind(b"\r")) // 2 * 2].rstrip(bytes(range(128, 256)))
    )
    decoded = charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if decoded is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    lines = io.StringIO(str(decoded), newline="").readlines()
    layout = layout_of("".join(lines[: None if whole else -1][:_HEAD_LINES]), str(path))

    def source() -> pa.NativeFile:
        stream = pa.input_stream(path)
        if layout.separator == BLANKS:
            text = stream.read().decode(decoded.encoding, "replace")
            return pa.BufferReader(single_spaced(text).encode())
        if decoded.encoding == "utf_8":
            return stream
        return pa.transcoding_input_stream(stream, decoded.encoding, "utf-8")

    def read(request: Request) -> Cells:
        with reading(path, "text"), source() as stream:
            return _read(stream, layout, request, str(path))

    # A separator at the end of each row makes a column with no name and nothing in it.
    names = [n for i, n in enumerate(layout.names, 1) if n != f"column{i}" or layout.cells(n)]
    wordy = frozenset(name for name in names if not layout.has_values(name))
    return Table(str(path), {name: (name,) for name in names}, read, wordy=wordy)


def _read(source: pa.NativeFile, layout: TextLayout, request: Request, where: str) -> Cells:
    """Slab by slab, so that only the narrowed columns are ever in memory as a whole."""
    measures = [name for name in request.columns if name != request.label]
    decimal = layout.decimal(measures, where)
    texts = dict.fromkeys(request.columns, pa.string())
    if request.time is None:  # only another column can then tell a blank row from a lost one
        spare = [name for name in layout.names if name not in texts and layout.cells(name)]
        texts |= dict.fromkeys(spare[:1], pa.binary())
    parsed = {name: pa.float64() for name in measures if layout.is_plain(name, decimal)}
    if request.time and (zone := _iso_zone(layout.cells(request.time))) is not None:
        parsed[request.time] = pa.timestamp("ns", zone or None)

    blocks: list[dict[str, np.ndarray]] = []
    numbers, stamps, restarts, dated, first = [], [], [], False, layout.skipped + 1
    for index, slab in enumerate(_slabs(source)):
        own = replace(layout, skipped=0) if index else layout
        try:
            table = _parse(slab, own, texts | parsed, decimal)
        except pa.ArrowInvalid:  # some row is not like the first ones
            table = _parse_untidy(slab, own, texts, where, first)
        rows = np.arange(first, first + len(table), dtype=np.int32)
        first += len(table)
        if titled := [name for name in request.numbers if table[name].type == pa.string()]:
            # Files that were joined end to end repeat their header.
            header = pc.equal(pc.utf8_trim(table[titled[0]], ' #"\ufeff'), titled[0])
            restarts += rows[np.asarray(header.fill_null(False))].tolist()
            table = pa.table(
                {name: pc.if_else(header.fill_null(False), None, table[name]) for name in texts}
            )
        columns = dict(zip(table.column_names, table.columns, strict=True))
        for name in measures:
            locate = partial(_place, where, rows, name)
            if name != request.time:
                columns[name] = arrow.numbers(table[name], locate, decimal)
            elif name in parsed:
                columns[name], dated = arrow.seconds(table[name], locate, decimal)
        table = pa.table(columns)
        if all(column.null_count for column in table.columns):
            used = np.logical_or.reduce([np.asarray(each.is_valid()) for each in table.columns])
            table, rows = table.filter(used), rows[used]
        if request.time and request.time not in parsed:
            stamps += table[request.time].chunks
        blocks.append(arrow.block_of(table, request))
        numbers.append(rows)

    pa.default_memory_pool().release_unused()
    rows = np.concatenate(numbers)
    if request.time and stamps:  # how a date is meant can take the whole file to tell
        locate = partial(_place, where, rows, request.time)
        times, dated = arrow.seconds(pa.chunked_array(stamps), locate, decimal)
        parts = np.split(np.array(times), np.cumsum([len(each) for each in numbers]))
        for block, part in zip(blocks, parts, strict=False):
            block[request.time] = part
    return Cells(blocks, rows, dated, np.searchsorted(rows, restarts).tolist())


def _place(where: str, rows: np.ndarray, name: str, index: int) -> str:
    return f"{where}, row {rows[index]}, column {name!r}"


def _iso_zone(cells: list[str]) -> str | None:
    """ "UTC" if all are ISO times with a zone, "" if all are such without, and otherwise None."""
    zoned = {found and bool(found[1]) for found in map(_ISO.fullmatch, cells)}
    return "UTC" if zoned == {True} else "" if zoned == {False} else None


def _slabs(source: pa.NativeFile) -> Iterator[pa.Buffer]:
    """The text in large pieces of whole rows. Each is overwritten by the next."""
    text, size = bytearray(_SLAB_BYTES), 0
    while (size := size + source.readinto(memoryview(text)[size:])) == len(text):
        newline = b"\n" if b"\n" in text else b"\r"
        stop = text.rfind(newline) + 1
        if text.find(b'"', -_HEAD_BYTES) >= 0 and text.count(b'"', 0, stop) % 2:
            # That line end is within a cell, unless a lone quotation mark stands for inches.
            stop = text.rfind(newline, 0, text.rfind(b'"', 0, stop)) + 1 or stop
        if stop == 0:
            raise ValueError(f"a line is longer than {_SLAB_BYTES >> 20} MiB")
        yield pa.py_buffer(text)[:stop]
        size -= stop
        text[:size] = text[stop:]
    if size:
        yield pa.py_buffer(text)[:size]


def _parse(
    slab: pa.Buffer,
    layout: TextLayout,
    types: dict[str, pa.DataType],
    decimal: str = ".",
    on_ragged_row: Callable[[csv.InvalidRow], str] | None = None,
) -> pa.Table:
    """Blank lines stay in as rows of nulls, so that every row keeps its number."""
    careful = on_ragged_row is not None
    return csv.read_csv(
        pa.BufferReader(slab),
        csv.ReadOptions(
            column_names=layout.names,
            skip_rows=layout.skipped,
            block_size=_BLOCK_BYTES,
            use_threads=not careful,  # threads do not know a row's number
        ),
        csv.ParseOptions(
            delimiter=layout.separator,
            ignore_empty_lines=False,
            newlines_in_values=careful,
            invalid_row_handler=on_ragged_row,
        ),
        csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=[""],
            strings_can_be_null=True,
            decimal_point=decimal,
        ),
    )


def _parse_untidy(
    slab: pa.Buffer, layout: TextLayout, types: dict[str, pa.DataType], where: str, first_row: int
) -> pa.Table:
    """The columns as text, with rows of too few or too many cells put back in their places."""
    ragged: dict[int, str] = {}

    def keep(row: csv.InvalidRow) -> str:
        ragged[row.number - layout.skipped - 1] = row.text
        return "skip"

    table = _parse(slab, layout, types, on_ragged_row=keep)
    if not ragged:
        return table
    total, needed = len(table) + len(ragged), [layout.names.index(name) for name in types]
    measures = [
        index for index, name in zip(needed, types, strict=True) if types[name] == pa.string()
    ]
    # Free text may hold separators or be left off, which leaves the cells before it in place.
    free = [
        index
        for index, name in enumerate(layout.names)
        if len(layout.cells(name)) < len(layout.sample)
        or not any(c[-1].isdigit() for c in layout.cells(name))
    ]
    sound = min(
        (index for index in free if index not in measures),
        default=len(layout.names) * layout.open_ended,
    )
    repaired, lost = [], []
    for number, text in ragged.items():
        cells = next(iter(rows_of(text, layout.separator)), [])
        width = len(layout.names)
        if not any(cells) or cells[0].startswith(("#", "%", "//", "```")):
            cells = []
        elif (len(cells) > width and not any(cells[width:])) or (
            max(measures) < sound <= len(cells) and (number < total - 1 or len(cells) > sound)
        ):
            pass
        else:
            lost.append(number)
            cells = ["nan"] * width
        repaired.append([cells[index] or None if index < len(cells) else None for index in needed])
    if len(lost) > 2 + 0.05 * total:
        raise InputError(
            f"{where}, row {first_row + lost[0]}: this and {len(lost) - 1:,} more rows "
            f"do not have the {len(layout.names)} cells of the others; quote cells that hold "
            f"{layout.separator!r}, and keep one table in a file"
        )
    extra = pa.table(list(zip(*repaired, strict=True)), table.schema)
    numbers = np.append(np.delete(np.arange(total), list(ragged)), list(ragged))
    return pa.concat_tables([table, extra]).take(np.argsort(numbers))
