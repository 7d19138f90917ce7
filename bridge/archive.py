"""Reading and writing .pt files, without running anything in them."""

import io
import pickle
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

from jaxwm.errors import InputError

MAX_BYTES = 4 * 2**30
Model = TypeVar("Model")


def read_export(path: Path, build: Callable[[Any], Model]) -> Model:
    """Hand the file's contents to `build`; every failure is one line that names the file."""
    try:
        return build(_read(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def write_export(payload: dict[str, Any], path: Path) -> None:
    from jaxwm.files import atomic_write  # here, so that reading needs torch alone

    buffer = io.BytesIO()
    torch.save(payload, buffer)
    buffer.seek(0)
    _unpickle(buffer)  # torch writes objects that a weights-only load would later refuse
    with atomic_write(path) as file:
        file.write(buffer.getvalue())


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            too_large = sum(member.file_size for member in archive.infolist()) > MAX_BYTES
            # torch.load skips the checksums, and returns wrong numbers from a damaged file.
            damaged = None if too_large else archive.testzip()
        except Exception:  # zipfile has a different exception for each way to be broken
            raise InputError("not a PyTorch checkpoint, or one that is cut short") from None
        if too_large:
            raise InputError(f"its contents exceed the limit of {MAX_BYTES >> 30} GiB")
        if not any(name.endswith("data.pkl") for name in archive.namelist()):
            raise InputError("not a PyTorch checkpoint, but some other archive")
        if damaged:
            raise InputError(f"the archive is damaged (wrong checksum for {damaged!r})")
        file.seek(0)
        return _unpickle(file)


def _unpickle(file: Any) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            "an export may hold only tensors and plain Python values, and this holds other objects"
        ) from None
    except (RuntimeError, EOFError, KeyError, IndexError):
        raise InputError("not a PyTorch checkpoint, or a damaged one") from None
