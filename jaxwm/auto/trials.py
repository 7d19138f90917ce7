"""Short training runs that are scored alike, and timed."""

import math
import time
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from jaxwm.arrays import Json
from jaxwm.backend.devices import whole_mesh
from jaxwm.data.dataset import Dataset
from jaxwm.evaluation.validation import SELECT_BY, Validator, make_validator
from jaxwm.progress import Progress
from jaxwm.training.loop import NotFinite, run_job
from jaxwm.training.model_job import model_job
from jaxwm.training.recipes import Recipe


@dataclass(frozen=True)
class Candidate:
    """What `train` needs to be told."""

    family: str
    recipe: Recipe
    history: int | None


class Trial(NamedTuple):
    candidate: Candidate
    error: float  # rollout NMSE on held-out windows; infinite if it diverged
    pace: float  # seconds for one update, once compiled
    drift: float | None = None  # the same over very long runs, where those are scored

    def against(self, other: "Trial", with_drift: bool = True) -> float:
        """How many times the other's error this one has."""
        with np.errstate(all="ignore"):
            ratio = np.divide(self.error, other.error)
            if with_drift and self.drift is not None and other.drift is not None:
                ratio = np.sqrt(ratio * np.divide(self.drift, other.drift))
        return float(ratio)


@dataclass
class _Stopwatch(Progress):
    outer: Progress
    label: str
    marks: list[float] = field(default_factory=list)

    def advance(self, activity: str, done: float, total: float) -> None:
        self.marks.append(time.monotonic())
        self.outer.advance(self.label, done, total)


class Trials:
    """Runs candidates on one dataset, and scores them all on the same rows.

    A hidden state can carry a window's own bias, which helps for a hundred steps and then drifts.
    A validation split is often too short to show that, so with `long_steps` the score also takes
    in runs of that length over the training split, which short windows cannot have taught.
    """

    def __init__(
        self, dataset: Dataset, context: int, long_steps: int, seed: int, progress: Progress
    ) -> None:
        self._dataset, self._seed, self._progress = dataset, seed, progress
        self._validate: Validator = make_validator([dataset], whole_mesh(), context)
        whole = replace(dataset, val=dataset.train)
        self._drift = long_steps and make_validator([whole], whole_mesh(), context, long_steps)

    def run(self, label: str, candidate: Candidate) -> Trial:
        job = model_job(
            [self._dataset],
            candidate.recipe,
            candidate.family,
            seed=self._seed,
            history=candidate.history,
        )
        job = replace(job, validate=self._validate, validate_start=False)
        watch = _Stopwatch(self._progress, f"Trying {label}")
        try:
            done = run_job(job, progress=watch)
            error = _steady(done.best_record) if done.best_record else math.inf
            drift = _steady(self._drift(done.best)) if self._drift else None
        except NotFinite:
            error, drift = math.inf, None
        pace = (watch.marks[-1] - watch.marks[0]) / job.updates if watch.marks else 0.0
        self._progress.say(f"Tried {label}: error {error:.3g}")
        return Trial(candidate, error, pace, drift)


def _steady(scores: Json) -> float:
    """After so little training, the mean alone turns on a few windows that ran away."""
    return math.sqrt(scores[SELECT_BY] * scores["rollout_median"])
