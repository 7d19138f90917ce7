"""The one training loop. It knows nothing of model families, files or terminals."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import jax
import numpy as np
import optax
from jax.sharding import Mesh

from jaxwm.arrays import Json, PyTree
from jaxwm.backend.devices import in_any_process, replicate
from jaxwm.errors import InputError
from jaxwm.progress import Progress
from jaxwm.training.batches import Sampler
from jaxwm.training.update import Loss, TrainState, Updates, make_updates

UPDATES_PER_CALL = 100
SECONDS_PER_CHECKPOINT = 60
Record = Json  # one line of metrics.jsonl


class NotFinite(InputError):
    """Training has diverged for good. A single update that is not finite is only left out."""


@dataclass(frozen=True)
class Stage:
    updates: int
    # Given the model as the stage begins. The sampler counts updates from there.
    sampler: Callable[[PyTree], Sampler]
    loss: Loss
    cpu_chunk: int  # examples whose gradient fits a core's cache
    validations: int
    cost: float = 1.0  # of an update, relative to the other stages; it only steers "time left"


@dataclass(frozen=True)
class Job:
    params: PyTree
    data: PyTree  # a pytree that stays on the device and is handed to each loss
    stages: tuple[Stage, ...]
    optimizer: optax.GradientTransformation
    ema_decay: float
    to_model: Callable[[PyTree], PyTree]  # EMA parameters -> what is validated and exported
    validate: Callable[[PyTree], Record]
    select_by: str  # the validation figure whose lowest finite value is "best"
    mesh: Mesh
    validate_start: bool = False  # lets the starting weights stay best if nothing beats them

    @property
    def updates(self) -> int:
        return sum(stage.updates for stage in self.stages)


@dataclass(frozen=True)
class Snapshot:
    """All that a run needs to go on, or to be exported."""

    state: TrainState
    latest: PyTree  # the model at `step`
    best: PyTree  # meaningless while `best_record` is None
    at_stage_start: PyTree  # the model that the current stage's sampler was made from
    step: int = 0
    seconds: float = 0.0
    latest_record: Record | None = None  # None unless `step` was validated
    best_record: Record | None = None


def first_snapshot(job: Job) -> Snapshot:
    state = TrainState(job.params, job.params, jax.jit(job.optimizer.init)(job.params))
    model = job.to_model(job.params)
    return Snapshot(state, model, model, model)


def stage_updates(job: Job, stage: Stage) -> Updates:
    settings = {"capacity": UPDATES_PER_CALL, "cpu_chunk": stage.cpu_chunk}
    return make_updates(stage.loss, job.optimizer, job.ema_decay, job.mesh, **settings)


def run_job(
    job: Job,
    snapshot: Snapshot | None = None,
    *,
    log: Callable[[list[Record]], None] = lambda records: None,
    save: Callable[[Snapshot], None] = lambda snapshot: None,
    interrupted: Callable[[], bool] = lambda: False,
    progress: Progress = Progress(),
) -> Snapshot:
    """Train from `snapshot` to the end, saving after each validation and about once a minute.

    Once `interrupted()` holds, save and raise KeyboardInterrupt.
    """
    saved_at = time.monotonic()
    snapshot = snapshot or first_snapshot(job)
    began = saved_at - snapshot.seconds
    stage_ends = set(accumulate(stage.updates for stage in job.stages))
    for step, state, records, validation_due in _calls(job, snapshot, progress):
        log(records)
        stopping = in_any_process(interrupted())
        if validation_due or stopping or time.monotonic() - saved_at > SECONDS_PER_CHECKPOINT:
            model = job.to_model(state.ema)
            scores = job.validate(model) if validation_due else None
            seconds = time.monotonic() - began
            snapshot = replace(
                snapshot, state=state, latest=model, step=step, seconds=seconds, latest_record=None
            )
            if step in stage_ends:
                snapshot = replace(snapshot, at_stage_start=model)
            if scores is not None:
                snapshot, record = _after_validation(snapshot, scores, job.select_by)
                log([record])
                progress.validated(record)
            save(snapshot)
            saved_at = time.monotonic()
        if stopping:
            raise KeyboardInterrupt
    return snapshot


def _calls(
    job: Job, snapshot: Snapshot, progress: Progress
) -> Iterator[tuple[int, TrainState, list[Record], bool]]:
    """After each compiled call: the step, the state, its records, and whether to validate."""
    state, data = replicate((snapshot.state, job.data), job.mesh)
    if job.validate_start and snapshot.step == 0 and snapshot.latest_record is None:
        yield 0, state, [], True
    total_cost = sum(stage.updates * stage.cost for stage in job.stages)
    steps_before, cost_before = 0, 0.0
    for stage in job.stages:
        updates = stage_updates(job, stage)
        done = max(0, snapshot.step - steps_before)
        if done < stage.updates:
            begun = snapshot.at_stage_start if done else job.to_model(state.ema)
            sample = stage.sampler(begun)
        for index in range(1, stage.validations + 1):
            stop = stage.updates * index // stage.validations
            while done < stop:
                count = min(UPDATES_PER_CALL, stop - done)
                state, log = updates(state, data, sample(done, count))
                first = steps_before + done + 1
                if not np.isfinite(log).all(axis=0).any():
                    raise NotFinite(
                        f"the loss or its gradient is not finite at update {first:,}; "
                        "earlier checkpoints and exports are intact"
                    )
                records = [
                    {"kind": "train", "step": step, "loss": loss, "gradient_norm": norm}
                    for step, (loss, norm) in enumerate(np.transpose(log).tolist(), first)
                ]
                done += count
                progress.advance("Training", cost_before + done * stage.cost, total_cost)
                yield steps_before + done, state, records, done == stop
        steps_before += stage.updates
        cost_before += stage.updates * stage.cost


def _after_validation(snapshot: Snapshot, scores: Record, key: str) -> tuple[Snapshot, Record]:
    to_beat = snapshot.best_record[key] if snapshot.best_record else math.inf
    is_best = math.isfinite(scores[key]) and scores[key] < to_beat
    record = {"kind": "validation", "step": snapshot.step, "seconds": round(snapshot.seconds, 1)}
    record |= scores | {"best": is_best}
    if is_best:
        snapshot = replace(snapshot, best=snapshot.latest, best_record=record)
    return replace(snapshot, latest_record=record), record
