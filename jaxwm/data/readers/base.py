"""What every reader gives: a file's headers at once, and the chosen columns when asked."""

import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxwm.data.columns import Columns, Headers, listing, shown
from jaxwm.data.layouts import KEYS, check_shapes, from_arrays
from jaxwm.data.log import Log
from jaxwm.errors import InputError

MAX_BYTES = 16 * 2**30  # as float32
MAX_WIDTH = 4096  # of one array's rows; anything wider is a picture or a scan
EPISODE = "episode"  # the column that a reader adds where the format itself marks episodes


class NoRowsError(InputError):
    """A file has no data, as a run that failed at once leaves it."""


class Request(NamedTuple):
    """The columns to read."""

    numbers: tuple[str, ...]
    time: str | None = None  # numbers or dates
    label: str | None = None  # numbers or text

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(c for c in (*self.numbers, self.time, self.label) if c is not None)
        )


class Cells(NamedTuple):
    """The requested columns. A missing number is NaN, and a missing label NaN or None."""

    blocks: list[dict[str, np.ndarray]]  # successive rows, [n] for each column
    rows: np.ndarray | None = None  # [N] their numbers in the file, unless those count from 0
    dated: bool = False  # the times were dates, and are now seconds since 1970
    restarts: Sequence[int] = ()  # the rows, counted from 0, at which another table begins


@dataclass(frozen=True)
class Table:
    """One file or dataset, opened far enough to list what it holds."""

    where: str
    headers: Headers
    read: Callable[[Request], Cells]
    usual: Columns = Columns()  # what the format itself says of its columns
    layout: Callable[[], Log] | None = None  # reads `observations` and `actions`, if it has them
    unusable: tuple[str, ...] = ()  # what else it holds, for messages
    wordy: frozenset[str] = frozenset()  # the headers over text, or over little at all


class Stored(NamedTuple):
    """An array in a file, known by its header until it is loaded."""

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], Any]

    @property
    def is_rows(self) -> bool:
        """Whether it can be rows of numbers."""
        wide = math.prod(self.shape[1:])
        return self.dtype.kind in "biuf" and 0 < len(self.shape) < 4 and 0 < wide <= MAX_WIDTH


def columns_of(name: str, width: int) -> tuple[str, ...]:
    return (name,) if width == 1 else tuple(f"{name}[{index}]" for index in range(width))


def table_of(
    arrays: Mapping[str, Stored], where: str, kind: str, usual: Columns = Columns()
) -> Table:
    """Named arrays as a table. `kind` names the format in errors."""
    usable = {name: each for name, each in arrays.items() if each.is_rows and each.shape[0] > 1}
    headers = {name: columns_of(name, math.prod(each.shape[1:])) for name, each in usable.items()}

    def read(request: Request) -> Cells:
        wanted = set(request.columns)
        chosen = {name: usable[name] for name in headers if wanted & set(headers[name])}
        if len({each.shape[0] for each in chosen.values()}) > 1:
            lengths = [f"{name} has {each.shape[0]:,} rows" for name, each in chosen.items()]
            raise InputError(f"{where}: unequal lengths: {listing(lengths)}")
        check_size([each.shape for each in chosen.values()], where)
        block: dict[str, np.ndarray] = {}
        with reading(where, kind):
            for name, each in chosen.items():
                rows = np.asarray(each.load()).reshape(each.shape[0], -1)
                block |= dict(zip(headers[name], rows.T, strict=True))
        return Cells([block])

    def layout() -> Log:
        known = {key: arrays[key] for key in KEYS if key in arrays}
        for key, each in known.items():
            if each.dtype.kind not in "biuf":
                held = (
                    "Python objects, which are never loaded" if each.dtype.hasobject else each.dtype
                )
                raise InputError(f"{where}: '{key}' must hold numbers, not {held}")
        check_shapes({key: each.shape for key, each in known.items()}, where)
        check_size([each.shape for each in known.values()], where)
        with reading(where, kind):
            loaded = {key: each.load() for key, each in known.items()}
        return from_arrays(dict.fromkeys(arrays) | loaded, where)

    others = tuple(
        f"{name} {list(each.shape)}" for name, each in arrays.items() if name not in usable
    )
    return Table(where, headers, read, usual, layout if "observations" in arrays else None, others)


def check_size(shapes: Sequence[tuple[int, ...]], where: str) -> None:
    if sum(4 * math.prod(shape) for shape in shapes) > MAX_BYTES:
        raise InputError(
            f"{where}: its arrays exceed the limit of {MAX_BYTES >> 30} GiB as float32"
        )


def natural(name: object) -> list[Any]:
    """A sort key under which `run2` comes before `run10`."""
    return [
        int(part) if index % 2 else part
        for index, part in enumerate(re.split(r"([0-9]+)", str(name)))
    ]


@contextmanager
def reading(where: object, kind: str) -> Iterator[None]:
    """Turn what a library raises on a bad file into one line."""
    try:
        yield
    except InputError:
        raise
    except (
        *(OSError, EOFError, zipfile.BadZipFile, zlib.error),
        *(LookupError, ValueError, TypeError, RuntimeError),
    ) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot read {where}: {error.strerror}") from None
        reason = shown(" ".join(str(error).split()))[:300]
        raise InputError(
            f"{where} is not a readable {kind} file, or is cut short: {reason}"
        ) from None
