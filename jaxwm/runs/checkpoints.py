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

from jaxwm.arrays import Json, PyTree
from jaxwm.files import sha256, write_text

KEEP = 2
_PREFIX, _DIGITS = "step", 9
_INDEX_BYTES = 2**20  # generous room for what orbax stores beside the arrays


def save_checkpoint(folder: Path, step: int, arrays: PyTree, notes: Json) -> None:
    """Store a tree of arrays and its `notes`. Orbax keeps the `KEEP` newest checkpoints."""
    folder.mkdir(parents=True, exist_ok=True)
    arrays = jax.device_get(arrays)
    needed = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(arrays)) + _INDEX_BYTES
    if shutil.disk_usage(folder).free < needed:  # orbax would bury the message under tracebacks
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    _alone(_store, folder.resolve(), step, jax.tree.map(_stand_in, arrays))
    path = folder / f"{_PREFIX}_{step:0{_DIGITS}d}"
    write_text(path / "notes.json", json.dumps(notes))
    write_text(path / "digest", _digest(path))  # last: a checkpoint without it never existed


def list_checkpoints(folder: Path) -> list[Path]:
    """Completed checkpoints, newest first. Those of version 1 have no prefix, and are left be."""
    paths = (digest.parent for digest in folder.glob(f"*{'[0-9]' * _DIGITS}/digest"))
    return sorted(paths, key=lambda path: (path.name[-_DIGITS:], path.name), reverse=True)


def is_intact(path: Path) -> bool:
    return (path / "digest").read_bytes() == _digest(path).encode()


def load_checkpoint(path: Path) -> tuple[PyTree, Json]:
    arrays = path if path.name.startswith(_PREFIX) else path / "arrays"
    tree = jax.tree.map(_restored, _alone(_fetch, arrays.resolve()), is_leaf=_is_stand_in)
    return tree, json.loads((path / "notes.json").read_text())


def _stand_in(leaf: np.ndarray) -> PyTree:
    """Orbax refuses an array with no elements, such as the normaliser of no actions."""
    return (
        leaf if np.size(leaf) else {"empty": np.array(leaf.shape), "like": np.zeros(1, leaf.dtype)}
    )


def _is_stand_in(node: PyTree) -> bool:
    return isinstance(node, dict) and node.keys() == {"empty", "like"}


def _restored(leaf: PyTree) -> PyTree:
    return np.zeros(leaf["empty"], leaf["like"].dtype) if _is_stand_in(leaf) else leaf


def _store(folder: Path, step: int, arrays: PyTree) -> None:
    from orbax.checkpoint import v1 as orbax  # slow to import, and evaluation never needs it

    names = orbax.path.step.standard_name_format(
        step_prefix=_PREFIX, step_format_fixed_length=_DIGITS
    )
    try:
        with orbax.training.Checkpointer(
            folder,
            preservation_policy=orbax.training.preservation_policies.LatestN(KEEP),
            step_name_format=names,
            cleanup_tmp_directories=True,
        ) as checkpointer:
            # The run went on from before these, so they were cut short or found damaged.
            for later in [each.step for each in checkpointer.checkpoints if each.step >= step]:
                checkpointer.delete(later)
            checkpointer.save(step, arrays, force=True)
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
