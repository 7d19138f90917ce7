"""Recipes are plain data: a run folder stores one, and `dataclasses.replace` makes a variant."""

import math
from dataclasses import dataclass, replace
from typing import Literal, get_args

from jaxwm.errors import InputError, check_counts

MAX_LENGTH = 1000
_UPDATES_EXPONENT = 0.7
MIN_UPDATES = 1000  # however small the data, fewer leave the network unfitted
OptimizerName = Literal["adamw", "soap"]
RecipeName = Literal["rollout", "reference", "quick"]
# "mixed" keeps the thin first and last layers in float32, which folded conditioning needs.
Products = Literal["float32", "bfloat16", "mixed"]


@dataclass(frozen=True)
class Phase:
    """A stretch of training on windows of one length. Unusable values raise `InputError`."""

    horizon: int  # transitions in a window
    batch: int  # windows in an update
    learning_rate: float
    updates: int = 0  # on windows drawn at random, or else
    epochs: float = 0  # passes over every window
    unrolled: bool = True  # feed the model its own predictions, not the true states
    annealed: bool = True  # warm up, then decay linearly to zero
    hard_share: float = 0.0  # of the random draws that favour windows with a large error
    validations: int = 1  # evenly spaced, the last at the phase's end

    def __post_init__(self) -> None:
        check_counts(
            "a phase", horizon=self.horizon, batch=self.batch, validations=self.validations
        )
        if not (
            bool(self.updates) != bool(self.epochs) and 0 < self.updates + self.epochs < math.inf
        ):
            raise InputError("a phase needs a positive number of either updates or epochs")
        if not (0 <= self.learning_rate < math.inf and 0 <= self.hard_share <= 1):
            raise InputError(
                "a phase needs a learning rate from 0 up, and a hard share from 0 to 1"
            )


@dataclass(frozen=True)
class Recipe:
    """How a model is trained. Unusable values raise `InputError`."""

    name: str
    phases: tuple[Phase, ...]
    optimizer: OptimizerName = "soap"
    weight_decay: float = 0.02
    clip_norm: float = 1.0
    step_limit: float | None = None  # of each entry of SOAP's step, in learning rates
    ema_decay: float = 0.99
    products: Products = "mixed"
    conditioned: bool = True  # standardised inputs, the schema's offsets, scaled outputs
    relabelled: bool = True  # also train with the schema's interchangeable bodies swapped
    robust_knee: float | None = 0.01  # a step's loss is sqrt(NMSE + knee^2), or its NMSE for None
    network: object = None  # the family's sizes, such as `MlpSizes`; None for its default
    full_length_transitions: int = 0  # with less data than this, the phases shorten
    simulated_fraction: float = 1.0  # of a task's episodes, when they have to be simulated

    def __post_init__(self) -> None:
        needs = {
            "a phase": len(self.phases) > 0,
            f"an optimizer of {get_args(OptimizerName)}": self.optimizer in get_args(OptimizerName),
            f"products of {get_args(Products)}": self.products in get_args(Products),
            "a weight decay from 0 up": 0 <= self.weight_decay < math.inf,
            "a clip norm above 0": self.clip_norm > 0,
            "a step limit above 0, or None": self.step_limit is None or self.step_limit > 0,
            "an EMA decay from 0 to below 1": 0 <= self.ema_decay < 1,
            "a robust knee above 0, or None": self.robust_knee is None or self.robust_knee > 0,
            "a simulated fraction above 0": self.simulated_fraction > 0,
        }
        if unmet := [need for need, met in needs.items() if not met]:
            raise InputError(f"a recipe needs {unmet[0]}")

    def scaled(self, length: float) -> "Recipe":
        """The same recipe with `length` times the work: mostly in updates, partly in batch size."""
        if length == 1:
            return self
        if not 0 < length <= MAX_LENGTH:
            raise InputError(f"the length must be above 0 and at most {MAX_LENGTH}, not {length}")
        if all(phase.epochs for phase in self.phases):  # a protocol: only its epochs may change
            return replace(
                self, phases=tuple(replace(p, epochs=p.epochs * length) for p in self.phases)
            )
        # A short run needs many small updates more than it needs a few accurate ones.
        updates, batch = length**_UPDATES_EXPONENT, length ** (1 - _UPDATES_EXPONENT)
        phases = (
            replace(p, epochs=p.epochs * length)
            if p.epochs
            else replace(
                p, updates=math.ceil(p.updates * updates), batch=math.ceil(p.batch * batch)
            )
            for p in self.phases
        )
        # The average must span the same share of the run, or it would keep the first weights.
        return replace(self, phases=tuple(phases), ema_decay=self.ema_decay ** (1 / updates))

    def for_data(self, transitions: int) -> "Recipe":
        """Shorten the phases for a small dataset, which a full run would only memorise."""
        updates = sum(phase.updates for phase in self.phases)
        # An epoch already shrinks with the data.
        if transitions >= self.full_length_transitions or not updates:
            return self
        share = (transitions / self.full_length_transitions) ** 0.75
        floor = (MIN_UPDATES / updates) ** (1 / _UPDATES_EXPONENT)
        short = self.scaled(min(1, max(share, floor)))
        pairs = zip(self.phases, short.phases, strict=True)
        return replace(short, phases=tuple(old if old.epochs else new for old, new in pairs))

    def for_fine_tuning(self) -> "Recipe":
        """Annealed rates that suit random weights would first destroy trained ones."""
        phases = (
            replace(p, learning_rate=p.learning_rate / 10) if p.annealed else p for p in self.phases
        )
        return replace(self, phases=tuple(phases))


REFERENCE = Recipe(
    "reference",
    (Phase(100, 64, 1e-4, epochs=4, unrolled=False, annealed=False, validations=4),),
    optimizer="adamw",
    weight_decay=1e-5,
    clip_norm=10.0,
    ema_decay=0.999,
    products="bfloat16",
    conditioned=False,
    relabelled=False,
    robust_knee=None,
)

ROLLOUT = Recipe(
    "rollout",
    (
        Phase(1, 4096, 15e-3, updates=5000),
        Phase(10, 384, 6e-3, updates=9000, hard_share=0.5, validations=3),
        Phase(50, 96, 1.5e-3, updates=7000, hard_share=0.5, validations=3),
    ),
    full_length_transitions=1_000_000,
)

QUICK = Recipe(
    "quick",
    (Phase(1, 2048, 16e-3, updates=600), Phase(8, 256, 8e-3, updates=900)),
    ema_decay=0.97,
    full_length_transitions=50_000,
    simulated_fraction=0.1,
)

# Larger networks cost several times as much per row, so their batches are smaller.
LARGER_QUICK = replace(
    QUICK, phases=(Phase(2, 384, 1e-2, updates=500), Phase(8, 96, 6e-3, updates=1000))
)

RECIPES = {recipe.name: recipe for recipe in (ROLLOUT, REFERENCE, QUICK)}
