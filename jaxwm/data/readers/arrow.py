"""From Arrow's columns to numbers, times and labels, whatever type a file gave them."""

from collections.abc import Callable
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxwm.data.log import is_far_from_zero
from jaxwm.data.readers.base import Request
from jaxwm.errors import InputError

NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
# Spreadsheets write these in the language of their user.
TRUE, FALSE = ("true", "wahr", "vrai", "yes", "on"), ("false", "falsch", "faux", "no", "off")
_SPACE = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_DATE_OR_CLOCK = r"\d:\d|\d[-/.]\w+[-/.]\d|[a-z]{3}.*\d{4}"
_DAY = 86400
_STAMP = (
    r"^(?P<date>.*?)[ t_]*(?:(?P<hours>\d{1,2}):)?(?P<minutes>\d{1,2}):"
    r"(?P<seconds>\d{1,2}(?:[.,]\d+)?)\s*(?P<half>[ap]m)?\s*(?:z|utc|(?P<zone>[-+]\d\d):?(?P<part>\d\d)?)?$"
)

# Says where a row of the column is, for a message.
Locate = Callable[[int], str]


def numbers(column: pa.ChunkedArray, locate: Locate, decimal: str = ".") -> pa.ChunkedArray:
    """As floats. A text with no digit in it, such as n/a, is a missing value.

    Raises:
        InputError: at a text that has digits but is no number, since any reading is a guess.
    """
    if not is_text(column.type):
        return (
            column if pa.types.is_floating(column.type) else column.cast(pa.float64(), safe=False)
        )
    text = pc.replace_substring(_tidy(column), "\N{MINUS SIGN}", "-")
    # Thousands may be parted, where the mark that parts them cannot be the decimal one.
    mark = "[.]" if decimal == "," else ","
    spaced, marked = (rf"({each}\d{{3}})" for each in (_SPACE, mark))
    groups = rf"({spaced}+([{decimal}]\d*)?|{marked}+[{decimal}]\d*|{marked}{{2,}})"
    grouped = pc.match_substring_regex(text, rf"^[-+]?\d{{1,3}}{groups}$")
    if pc.any(grouped).as_py():
        text = pc.if_else(grouped, pc.replace_substring_regex(text, f"{mark}|{_SPACE}", ""), text)
    pattern = NUMBER.replace(r"\.", f"[{decimal}]")
    valid = pc.match_substring_regex(text, f"^{pattern}$")
    doubtful = pc.and_not(pc.match_substring_regex(text, r"^[^#]*\pN"), valid)
    if (row := pc.index(doubtful, True).as_py()) >= 0:
        raise InputError(
            f"{locate(row)}: {column[row].as_py()!r:.60} is not a plain number like "
            f"-1234{decimal}5; save the column as plain numbers, with no units or separators"
        )
    spelled = pc.if_else(valid, pc.replace_substring(text, decimal, "."), "nan")
    for words, value in ((TRUE, "1"), (FALSE, "0")):
        spelled = pc.if_else(pc.is_in(text, pa.array(words)), value, spelled)
    return pc.if_else(pc.equal(text, ""), None, spelled).cast(pa.float64())


def seconds(
    column: pa.ChunkedArray, locate: Locate, decimal: str = "."
) -> tuple[pa.ChunkedArray, bool]:
    """Time stamps as numbers, and whether they were dates, which become seconds since 1970."""
    kind = column.type
    if pa.types.is_temporal(kind):
        dated = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
        column = column.cast(pa.timestamp("s")) if pa.types.is_date(kind) else column
        ticks = column.cast(pa.int32() if pa.types.is_time32(kind) else pa.int64())
        per_second = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
        return pc.divide(ticks.cast(pa.float64(), safe=False), per_second), dated
    if not is_text(column.type):
        return numbers(column, locate), False
    text = _tidy(column)
    if (pc.mean(pc.match_substring_regex(text, _DATE_OR_CLOCK)).as_py() or 0) < 0.5:
        return numbers(column, locate, decimal), False
    timed = pc.if_else(
        pc.match_substring(text, ":"), text, pc.binary_join_element_wise(text, "0:0:0", " ")
    )
    parts = pc.extract_regex(pc.if_else(pc.match_substring_regex(text, r"\d"), timed, None), _STAMP)

    def field(name: str) -> np.ndarray:
        digits = pc.replace_substring(pc.struct_field(parts, name), ",", ".")
        return np.asarray(pc.if_else(pc.equal(digits, ""), "0", digits).cast(pa.float64()))

    dates, half = pc.struct_field(parts, "date"), pc.struct_field(parts, "half").fill_null("")
    hours, minutes, rest = field("hours"), field("minutes"), field("seconds")
    if (half_day := np.asarray(pc.not_equal(half, ""))).any():
        hours = np.where(half_day, hours % 12 + 12 * np.asarray(pc.equal(half, "pm")), hours)
    zone = field("zone")
    clock = 3600 * (hours - zone) + 60 * (minutes - np.copysign(field("part"), zone)) + rest
    # Without seconds, 10:30 beside a date is hours and minutes.
    short = np.asarray(
        pc.and_(pc.equal(pc.struct_field(parts, "hours"), ""), pc.not_equal(dates, "")).fill_null(
            False
        )
    )
    clock = np.where(short, clock + 3540 * minutes + 59 * rest, clock)
    distinct = pc.unique(dates).drop_null()
    days = _midnights(distinct.to_pylist(), lambda date: locate(pc.index(dates, date).as_py()))
    which = np.asarray(pc.index_in(dates, distinct).fill_null(0))
    # A clock with no date beside it starts again at midnight.
    passed = _DAY * np.cumsum(np.diff(clock, prepend=np.nan) < -0.95 * _DAY)
    stamps = clock + (days[which] if days.any() else passed)
    return pa.chunked_array([pa.array(stamps, from_pandas=True)]), bool(days.any())


def labels(column: pa.Array) -> np.ndarray:
    """[n] numbers, or text with None for an empty cell."""
    if not is_text(column.type):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    coded = pc.utf8_normalize(
        pc.utf8_trim_whitespace(column.cast(pa.string())), "NFC"
    ).dictionary_encode()
    words = np.array([word or None for word in coded.dictionary.to_pylist()] + [None], object)
    return np.asarray(words[np.asarray(coded.indices.fill_null(-1))])


def block_of(table: pa.Table, request: Request) -> dict[str, np.ndarray]:
    """The requested columns, of which the numbers are float32 wherever that loses nothing."""
    block = {}
    for name in request.columns:
        if name == request.label:
            block[name] = labels(table[name].combine_chunks())
        elif not is_text(table[name].type):
            block[name] = np.asarray(table[name])
    narrow = [
        n
        for n in request.numbers
        if n != request.time and not is_far_from_zero(block[n][:: len(table) // 500 + 1])
    ]
    with np.errstate(over="ignore"):  # one allocation, which goes back to the system as a whole
        return block | dict(
            zip(narrow, np.array([block[n] for n in narrow], np.float32), strict=True)
        )


def is_text(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_dictionary(kind)
    )


def _tidy(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_lower(pc.utf8_trim(column.cast(pa.string()), ' \t\N{NO-BREAK SPACE}"'))


def _midnights(dates: list[str], locate: Callable[[str], str]) -> np.ndarray:
    """Seconds since 1970. Of day first and month first, the reading that spans less time wins."""
    from dateutil import parser

    def midnight(date: str, day_first: bool) -> float:
        if not date:
            return 0.0
        try:
            day = parser.parse(
                date,
                default=datetime(1970, 1, 1),
                dayfirst=day_first and not date[:4].isdigit(),
                ignoretz=True,
            )
        except (ValueError, OverflowError):
            raise InputError(
                f"{locate(date)}: {date!r:.60} is no date; write it like 2026-03-31 14:05:00.25, "
                "or give --time none"
            ) from None
        return day.replace(tzinfo=UTC).timestamp()

    readings = [np.array([midnight(date, first) for date in dates]) for first in (True, False)]
    return min(readings, key=lambda days: np.abs(np.diff(days)).sum())
