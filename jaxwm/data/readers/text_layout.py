"""Where the table lies in a text file: its separator, its header and its first row of numbers."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from jaxwm.data.columns import name_and_unit
from jaxwm.data.readers.arrow import FALSE, NUMBER, TRUE
from jaxwm.data.readers.base import NoRowsError
from jaxwm.errors import InputError

BLANKS = " "  # as a separator: any run of spaces and tabs
_SEPARATORS = ("\t", ";", ",", "|", BLANKS)
_POINTED = re.compile(NUMBER)
_VALUE = re.compile(
    r"[-+\N{MINUS SIGN}(]?[.,]?\d[\d.,:/\-+ \xa0\u202feETZ)]*(?i:[ap]m)?|(?i:-?nan|-?inf)"
)
_NUMBER = re.compile(NUMBER.replace(r"\.", "[.,]").replace("[-+]", "[-+\N{MINUS SIGN}]"))
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$)")  # a spreadsheet's errors begin with # too
_COMMA = re.compile(r"[-+\N{MINUS SIGN}]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_UNIT = re.compile(
    r"[\[(].*[\])]|[-%1]|°.?|.{1,4}/.{1,4}|[kmuµμnc]?([sgmAVNWK]|Pa|Nm|Hz|rad|bar)|deg|rpm|sec|unit"
)


@dataclass(frozen=True)
class TextLayout:
    separator: str
    names: tuple[str, ...]  # one for each cell of a row, and no two alike
    skipped: int  # rows above the data
    sample: list[list[str]]  # the first rows of data
    open_ended: bool  # the header names more cells than most rows have

    def cells(self, name: str) -> list[str]:
        """The sample's cells of one column that are not empty."""
        index = self.names.index(name)
        return [row[index] for row in self.sample if row[index]]

    def has_values(self, name: str) -> bool:
        """Whether most of a column's sample is numbers."""
        return (
            sum(bool(_NUMBER.fullmatch(cell)) for cell in self.cells(name)) > len(self.sample) / 2
        )

    def is_plain(self, name: str, decimal: str) -> bool:
        """Whether a column's sample holds only numbers that need no tidying."""
        cells = (cell.replace(decimal, ".") for cell in self.cells(name))
        return all(_POINTED.fullmatch(cell) or cell.lower() == "nan" for cell in cells)

    def decimal(self, names: Sequence[str], where: str) -> str:
        """The decimal mark of those columns.

        Raises:
            InputError: if a comma could as well part thousands.
        """
        cells = [(name, cell) for name in names for cell in self.cells(name)]
        commas = [(name, cell) for name, cell in cells if _COMMA.fullmatch(cell)]
        if not commas:
            pointed = any("." in cell and _POINTED.fullmatch(cell) for _, cell in cells)
            elsewhere = any(_COMMA.fullmatch(cell) for row in self.sample for cell in row)
            return "," if elsewhere and not pointed else "."
        if self.separator != ";" and all(_THOUSANDS.fullmatch(cell) for _, cell in commas):
            name, cell = commas[0]
            raise InputError(
                f"{where}, column {name!r}: the comma in {cell!r} could mark decimals or "
                "thousands; save the file with decimal points and no thousands separators"
            )
        return ","


def layout_of(head: str, where: str) -> TextLayout:
    """From the first whole lines of a file: the separator that gives most cells that are values."""
    tables = {separator: rows_of(head, separator) for separator in _SEPARATORS}

    def merit(separator: str) -> tuple[int, bool, int]:
        rows = [row for row in tables[separator] if any(map(_VALUE.fullmatch, row))]
        width = _usual_width(rows)
        regular = [row for row in rows if len(row) == width][:50]
        values = sum(bool(_VALUE.fullmatch(cell)) for row in regular for cell in row)
        titled = any(
            len(row) >= width - 1 > 0 and _is_header(row) for row in tables[separator][:200]
        )
        # A decimal comma splits into more values than the true separator does, but it leaves
        # that separator inside the cells.
        stray = any(
            mark in cell
            for row in regular
            for cell in row
            for mark in ";\t"
            if _VALUE.fullmatch(cell.replace(mark, ""))
        )
        stray |= separator == BLANKS and any(
            cell.endswith((",", ";")) for row in regular for cell in row
        )
        return (width > 1 and not stray) * (1 + titled), separator != BLANKS, values

    separator = max(_SEPARATORS, key=merit)
    if merit(separator)[0] < 2 and not any(";" in row[0] for row in tables["\t"] if row):
        alone = [row for row in tables["\t"] if row]
        # One column with decimal commas has a header of one cell.
        if alone and "," not in alone[0][0] and all(_COMMA.fullmatch(row[0]) for row in alone[1:]):
            separator = "\t"
    rows = tables[separator]
    numeric = [row for row in rows if any(map(_VALUE.fullmatch, row))]
    if not numeric:
        raise NoRowsError(f"{where} holds no rows of numbers")
    width = _usual_width(numeric)
    first = _first_data_row(rows, width)
    sample = [row for row in rows[first:] if len(row) == width]
    open_ended = first > 0 and any(rows[first - 1][width:])
    return TextLayout(
        separator,
        _names(_aligned(rows[:first], sample, where), sample, width),
        first,
        sample,
        open_ended,
    )


def rows_of(text: str, separator: str) -> list[list[str]]:
    lines = io.StringIO(single_spaced(text) if separator == BLANKS else text, newline="")
    try:
        return [
            [cell.strip() for cell in row]
            for row in csv.reader(lines, delimiter=separator, skipinitialspace=separator != BLANKS)
        ]
    except csv.Error:
        return []


def single_spaced(text: str) -> str:
    """Aligned columns, with one space between them. A mark before the header is not a column."""
    return re.sub(r"(?m)^ ?[#%] ?|^ | (?=\r?$)", "", re.sub(r"[ \t]+", " ", text))


def _usual_width(rows: list[list[str]]) -> int:
    """The cells in most rows. Later rows count for more, since titles come first."""
    widths: Counter[int] = Counter()
    for index, row in enumerate(rows):
        widths[len(row)] += index + 1
    return widths.most_common(1)[0][0] if rows else 0


def _is_header(row: list[str]) -> bool:
    return any(row) and sum(bool(_VALUE.fullmatch(cell)) for cell in row) <= sum(map(bool, row)) / 4


def _first_data_row(rows: list[list[str]], width: int) -> int:
    """The row after the header, which is the last to have words where the data has values."""
    full = [row for row in rows if len(row) == width and any(row)]
    late = full[len(full) // 2 :][:50]
    valued = [
        column
        for column in range(width)
        if sum(bool(_VALUE.fullmatch(row[column])) for row in late)
        > sum(bool(row[column]) for row in late) / 2
    ]

    def is_data(row: list[str]) -> bool:
        cells = [row[column] for column in valued if column < len(row) and row[column]]
        values = sum(bool(_VALUE.fullmatch(cell)) for cell in cells)
        return len(row) == width and values > len(cells) / 2 and not _COMMENT.match(row[0])

    def is_names(row: list[str]) -> bool:
        cells = [row[column] for column in valued if column < len(row)]
        words = [cell for cell in cells if cell and not _VALUE.fullmatch(cell)]
        return len(words) >= max(1, len(valued) / 2) and not is_data(row)

    def is_all_values(row: list[str]) -> bool:
        return all(column < len(row) and _VALUE.fullmatch(row[column]) for column in valued)

    data = [index for index, row in enumerate(rows) if is_data(row)] or [0]
    first = data[0]
    # Details of the export, such as `rate,50`, may look like data until the true header comes.
    for index in range(first, min(data[-1], 100)):
        if sum(map(is_all_values, rows[:index])) > 2:
            break
        row = rows[index]
        if is_names(row) and row not in rows[:index] and len(set(row)) > width / 2:
            first = next(later for later in data if later > index)
    while first and valued and is_all_values(rows[first - 1]):  # data, with a cell more or less
        first -= 1
    counting = [str(index) for index in range(width)]  # pandas' header for unnamed columns
    return first + (width > 1 and rows[first] in (counting, ["", *counting[:-1]]))


def _aligned(above: list[list[str]], sample: list[list[str]], where: str) -> list[list[str]]:
    """R writes no header over its row numbers. Any other header that is a name short is unsafe."""
    header = next((row for row in reversed(above) if any(row)), [])
    if not (sample and len(header) == len(sample[0]) - 1 > 0 and all(row[-1] for row in sample)):
        return above
    if [row[0] for row in sample] == [str(number) for number in range(1, len(sample) + 1)]:
        return [["", *header]]
    if not any(len(row) == len(sample[0]) for row in above):
        raise InputError(
            f"{where}: the header has {len(header)} names, and the rows have {len(header) + 1} "
            "cells; give every column a name"
        )
    return above


def _names(above: list[list[str]], sample: list[list[str]], width: int) -> tuple[str, ...]:
    """From the header, with a row of units below it or of groups above it worked in."""
    used = max(sum(map(bool, row)) for row in sample) if sample else width
    rows = [
        [re.sub(r"^(#+|%+|//)\s+|^#", "", row[0]), *row[1:], *[""] * width][:width]
        for row in above
        if any(row) and len(row) >= min(used, width - 1)
    ]
    fullest = max((sum(map(bool, row)) for row in rows), default=0)
    names, units = [""] * width, [""] * width
    if len(rows) > 1 and _are_units(rows[-1]) and sum(map(bool, rows[-2])) == fullest:
        units = [cell.strip("[]()") for cell in rows.pop()]
    while rows and sum(map(bool, rows[-1])) < min(fullest, used) / 2:
        rows.pop()
    if rows:
        names = rows.pop()
    if rows and len(set(filter(None, names))) < sum(map(bool, names)):
        group = ""
        for index, name in enumerate(names):
            group = rows[-1][index] or group
            names[index] = f"{group}.{name}" if group and name else name
    seen: Counter[str] = Counter()
    distinct = []
    for index, (name, unit) in enumerate(zip(names, units, strict=True)):
        # jaxwm and spreadsheets put an apostrophe before a text that could pass for a formula.
        name = re.sub(r"^'(?=[=+\-@])", "", name) or f"column{index + 1}"
        name += f" [{unit}]" if unit not in ("", "-") and not name_and_unit(name)[1] else ""
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return tuple(distinct)


def _are_units(row: list[str]) -> bool:
    cells = [cell for cell in row if cell and cell.lower() not in TRUE + FALSE]
    return sum(bool(_UNIT.fullmatch(cell)) for cell in cells) >= len(cells) / 2
