"""A run on disk: its settings, its log, its checkpoints and its exports."""

import json
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import jax

from jaxwm.backend.devices import from_writer, is_writer
from jaxwm.errors import InputError
from jaxwm.files import exclusive, to_json, write_text
from jaxwm.progress import Progress
from jaxwm.runs import checkpoints
from jaxwm.runs.upgrade import upgraded
from jaxwm.training.loop import Job, Record, Snapshot, first_snapshot, run_job

VERSION = 2
Which = Literal["best", "final"]
Export = Callable[[Any, Path], None]  # (model, where to write it)
_TREES = ("state", "latest", "best", "at_stage_start")
_NOTES = ("step", "seconds", "latest_record", "best_record")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def log_file(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def settings_file(self) -> Path:
        return self.path / "settings.json"

    @property
    def checkpoint_folder(self) -> Path:
        return self.path / "checkpoints"

    def export_file(self, which: Which) -> Path:
        return self.path / f"world_model_{which}.pt"

    def read(self) -> dict[str, Any]:
        """Its `version`, the `settings` that identify it, and the `metadata` of its exports."""
        try:
            stored = json.loads(self.settings_file.read_bytes())
            if stored["version"] <= VERSION:
                settings = upgraded(dict(stored["settings"]), stored["version"])
                metadata = dict(stored["metadata"])
                return {"version": stored["version"], "settings": settings, "metadata": metadata}
        except OSError:
            raise InputError(f"{self.path} is not a run folder: it has no settings.json") from None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.settings_file} is damaged, or is not jaxwm's") from None
        raise InputError(f"{self.path} was written by a newer jaxwm; upgrade to open it")

    def data_sources(self) -> list[Any]:
        """Where each of the run's datasets came from, if a run has begun here."""
        settings = self.read()["settings"] if self.settings_file.exists() else {}
        return [data["source"] for data in settings.get("data", ())]

    def validations(self) -> list[Record]:
        """The readable validation records: a live run may be in mid-line."""
        records = []
        for line in self.log_file.read_bytes().splitlines():
            if b'"validation"' in line:
                with suppress(ValueError):
                    records.append(json.loads(line))
        return records

    def train(
        self,
        job: Job,
        settings: dict[str, Any],
        metadata: dict[str, Any],
        export: Export,
        progress: Progress = Progress(),
    ) -> Snapshot:
        """Run `job` here, or carry on from the newest intact checkpoint of the same run.

        Of several processes, one does all the reading and writing.
        """
        with _deferred_interrupt(progress) as interrupted:
            run = partial(run_job, job, interrupted=interrupted, progress=progress)
            if not is_writer():
                return run(_agreed(job, None))
            try:
                with exclusive(self.path / ".lock", self.path):
                    self._claim(json.loads(to_json(settings)), metadata)
                    return self._write_run(job, run, metadata, export, progress)
            except OSError as error:
                raise InputError(
                    f"cannot write to {self.path}: {error.strerror or error}. What was saved "
                    "before is intact, and the same command goes on from there"
                ) from None

    def _write_run(
        self,
        job: Job,
        run: Callable[..., Snapshot],
        metadata: dict[str, Any],
        export: Export,
        progress: Progress,
    ) -> Snapshot:
        for draft in self.path.glob(".world_model_*.tmp"):  # of a process that was killed
            draft.unlink()
        earlier, log_bytes = self._resume(job, progress)
        with self.log_file.open("ab") as log_file:
            # Lines past the checkpoint are about to be written again.
            log_file.truncate(min(log_bytes, log_file.tell()))

            def log(records: list[Record]) -> None:
                log_file.write("".join(f"{to_json(line)}\n" for line in records).encode())
                log_file.flush()

            def export_best(snapshot: Snapshot) -> None:
                if snapshot.best_record:
                    model = described(snapshot.best, metadata, snapshot.best_record)
                    export(model, self.export_file("best"))

            def save(snapshot: Snapshot) -> None:
                os.fsync(log_file.fileno())
                self._save(snapshot)
                if snapshot.best_record is snapshot.latest_record:
                    export_best(snapshot)

            if earlier:  # the run may have stopped between a checkpoint and its export
                export_best(earlier)
            snapshot = run(_agreed(job, earlier), log=log, save=save)
        final = described(snapshot.latest, metadata, snapshot.latest_record or {})
        export(final, self.export_file("final"))
        return snapshot

    def newest_checkpoint(self, progress: Progress = Progress()) -> tuple[Any, dict[str, Any]]:
        """The leaves of each of a snapshot's pytrees, and its other fields."""
        for path in checkpoints.list_checkpoints(self.checkpoint_folder):
            if checkpoints.is_intact(path):
                return checkpoints.load_checkpoint(path)
            progress.say(f"The checkpoint {path} is damaged, and is passed over.")
        raise InputError(
            f"{self.path} has no intact checkpoint and is unchanged; choose another folder"
        )

    def _claim(self, settings: dict[str, Any], metadata: dict[str, Any]) -> None:
        if self.settings_file.exists():
            if difference := next(differences(self.read()["settings"], settings), None):
                raise InputError(
                    f"{self.path} holds a run with other settings ({difference}); "
                    "choose another folder"
                )
        elif self.is_taken():
            raise InputError(f"{self.path} holds another program's run; choose another folder")
        else:
            stored = {"version": VERSION, "settings": settings, "metadata": metadata}
            write_text(self.settings_file, to_json(stored, indent=1))

    def is_taken(self) -> bool:
        """Whether any of a run's files is here, ours or another program's."""
        files = self.settings_file, self.log_file, self.checkpoint_folder
        return self._has_results() or any(file.exists() for file in files)

    def _has_results(self) -> bool:
        exported = self.export_file("best").exists() or self.export_file("final").exists()
        return exported or bool(checkpoints.list_checkpoints(self.checkpoint_folder))

    def _resume(self, job: Job, progress: Progress) -> tuple[Snapshot | None, int]:
        if not self._has_results():
            return None, 0
        leaves, notes = self.newest_checkpoint(progress)
        blank = first_snapshot(job)
        trees = {
            name: jax.tree.unflatten(jax.tree.structure(getattr(blank, name)), values)
            for name, values in leaves.items()
        }
        progress.say(f"Resuming at update {notes['step']:,} of {job.updates:,}.")
        return Snapshot(**trees, **{name: notes[name] for name in _NOTES}), notes["log_bytes"]

    def _save(self, snapshot: Snapshot) -> None:
        leaves = {name: jax.tree.leaves(getattr(snapshot, name)) for name in _TREES}
        notes = {name: getattr(snapshot, name) for name in _NOTES}
        notes["log_bytes"] = self.log_file.stat().st_size
        checkpoints.save_checkpoint(self.checkpoint_folder, snapshot.step, leaves, notes)


def _agreed(job: Job, snapshot: Snapshot | None) -> Snapshot | None:
    """The writer's snapshot, in every process."""
    if jax.process_count() == 1:
        return snapshot
    snapshot = snapshot or first_snapshot(job)
    parts = ({name: getattr(snapshot, name) for name in names} for names in (_TREES, _NOTES))
    trees, notes = from_writer(*parts)
    return Snapshot(**trees, **notes)


@contextmanager
def _deferred_interrupt(progress: Progress) -> Iterator[Callable[[], bool]]:
    """Hold the first Ctrl-C back until the run can be saved. A second one acts at once."""
    pressed = threading.Event()
    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not usual or threading.current_thread() is not threading.main_thread():
        yield pressed.is_set
        return

    def hold(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pressed.set()
        progress.say("Saving the run. Press Ctrl-C again to stop at its last checkpoint instead.")

    signal.signal(signal.SIGINT, hold)
    try:
        yield pressed.is_set
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def described(model: Any, metadata: dict[str, Any], record: Record) -> Any:
    """`model` with the run's metadata, and the step and figures of its validation."""
    figures = {key: value for key, value in record.items() if key not in ("kind", "step", "best")}
    figures |= metadata.get("metrics", {})
    return replace(model, metadata=metadata | {"step": record["step"], "metrics": figures})


def differences(stored: Any, asked: Any, name: str = "") -> Iterator[str]:
    if isinstance(stored, list) and isinstance(asked, list) and len(stored) == len(asked):
        stored, asked = dict(enumerate(stored)), dict(enumerate(asked))
    if isinstance(stored, dict) and isinstance(asked, dict):
        for key in stored:  # what an older release did not record cannot have been chosen then
            yield from differences(stored.get(key), asked.get(key), f"{name}.{key}".lstrip("."))
    elif stored != asked:
        yield f"{name} is {stored!r:.40} there and {asked!r:.40} here"
