"""Orbax checkpoints, each with a digest: orbax returns wrong numbers from a damaged file."""

import hashlib
import json
import re
import shutil
from pathlib import Path
from typing import Any

import jax

from jaxwm.files import sha256, write_text

KEEP = 2


def save_checkpoint(folder: Path, step: int, arrays: Any, notes: dict[str, Any]) -> None:
    """Store a tree of arrays and JSON `notes`, then drop all but the `KEEP` newest checkpoints."""
    from orbax.checkpoint import v1 as orbax  # slow to import, and evaluation never needs it

    path = folder.resolve() / f"{step:09d}"
    if path.exists():  # left by a save that was cut short, or found damaged
        shutil.rmtree(path)
    path.mkdir(parents=True)
    try:
        with _alone():
            orbax.save(path / "arrays", jax.device_get(arrays))
    except ValueError as error:  # how its storage layer reports a failed write
        found = re.search(r"OS error \d+: (?:E[A-Z]+ )?([^\]]*)", str(error))
        raise OSError(found[1] if found else "the checkpoint could not be stored") from error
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
    from orbax.checkpoint import v1 as orbax

    with _alone():
        return orbax.load(path.resolve() / "arrays"), json.loads((path / "notes.json").read_text())


def _alone() -> Any:
    """Keep orbax from waiting for the other processes, which never touch a checkpoint."""
    from orbax.checkpoint import v1 as orbax

    context = orbax.Context()
    context.multiprocessing.active_processes = {0}
    return context


def _digest(path: Path) -> str:
    # File managers drop hidden files such as .DS_Store into folders that a user looks at.
    files = [file for file in path.rglob("[!.]*") if file.is_file() and file.name != "digest"]
    lines = sorted(f"{file.relative_to(path).as_posix()} {sha256(file)}\n" for file in files)
    return hashlib.sha256("".join(lines).encode()).hexdigest()
