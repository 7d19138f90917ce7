"""Orbax checkpoints, each with a digest: orbax returns wrong numbers from a damaged file."""

import errno
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import loky
import numpy as np

from jaxwm.files import sha256, write_text

KEEP = 2
_INDEX_BYTES = 2**20  # generous room for what orbax stores beside the arrays


def save_checkpoint(folder: Path, step: int, arrays: Any, notes: dict[str, Any]) -> None:
    """Store a tree of arrays and JSON `notes`, then drop all but the `KEEP` newest checkpoints."""
    path = folder.resolve() / f"{step:09d}"
    if path.exists():  # left by a save that was cut short, or found damaged
        shutil.rmtree(path)
    path.mkdir(parents=True)
    arrays = jax.device_get(arrays)
    needed = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(arrays)) + _INDEX_BYTES
    if shutil.disk_usage(path).free < needed:  # orbax would bury the message under tracebacks
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    _alone(_store, path / "arrays", arrays)
    write_text(path / "notes.json", json.dumps(notes))
    write_text(path / "digest", _digest(path))  # last: a checkpoint without it never existed
    kept = [old for old in list_checkpoints(folder) if int(old.name) <= step][:KEEP]
    for old in set(folder.glob("[0-9]*")) - set(kept):
        shutil.rmtree(old)


def list_checkpoints(folder: Path) -> list[Path]:
    """Completed checkpoints, newest first."""
    return sorted((digest.parent for digest in folder.glob("[0-9]*/digest")), reverse=True)


def is_intact(path: Path) -> bool:
    return (path / "digest").read_bytes() == _digest(path).encode()


def load_checkpoint(path: Path) -> tuple[Any, dict[str, Any]]:
    return _alone(_fetch, path.resolve() / "arrays"), json.loads((path / "notes.json").read_text())


def _store(path: Path, arrays: Any) -> None:
    from orbax.checkpoint import v1 as orbax  # slow to import, and evaluation never needs it

    try:
        orbax.save(path, arrays)
    except ValueError as error:  # how its storage layer reports a failed write
        found = re.search(r"os_error_code='(\d+)'", str(error))
        raise OSError(os.strerror(int(found[1]) if found else errno.EIO)) from error


def _fetch(path: Path) -> Any:
    from orbax.checkpoint import v1 as orbax

    return orbax.load(path)


def _alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a cluster, orbax waits for every process, so the one writer calls it from a child."""
    if jax.process_count() == 1:
        return function(*arguments)
    child = loky.get_reusable_executor(1, timeout=600, env={"JAX_PLATFORMS": "cpu"})
    return child.submit(function, *arguments).result()


def _digest(path: Path) -> str:
    # File managers drop hidden files such as .DS_Store into folders that a user looks at.
    files = [file for file in path.rglob("[!.]*") if file.is_file() and file.name != "digest"]
    lines = sorted(f"{file.relative_to(path).as_posix()} {sha256(file)}\n" for file in files)
    return hashlib.sha256("".join(lines).encode()).hexdigest()
