"""All that the lab fixes in advance. Saved projects are checked against it: do not edit it."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from jaxwm.cart.world import INTERVALS, World
from jaxwm.errors import InputError

Start = tuple[float, float]  # position in m, speed in m/s
Group = Literal["development", "reserved", "transfer", "custom"]
Coverage = Literal["narrow", "medium", "wide"]
ModelName = Literal["affine", "quadratic", "mlp"]

NOMINAL = World("nominal", mass=1.0, drag=0.2)
CHANGED = World("changed", mass=1.4, drag=0.35)
CORE_WORLDS = (NOMINAL, CHANGED)
TRANSFER_WORLDS = (World("light", 0.6, 0.1), World("heavy", 2.0, 0.2), World("sticky", 1.0, 1.0))

# An easy start and a hard one in each group.
STARTS: dict[str, tuple[Start, ...]] = {
    "development": ((0.5, 0.0), (-1.2, -0.3)),
    "reserved": ((-0.6, 0.1), (1.1, 0.4)),
    "transfer": ((0.3, -0.9), (-1.0, 0.0)),
}
MAP_POSITIONS = tuple(index / 4 for index in range(-6, 7))
MAP_SPEEDS = tuple(index / 4 for index in range(-4, 5))
MAX_START = 5.0  # m and m/s

FORCES = (-2.0, -1.0, 0.0, 1.0, 2.0)  # N; what the planner chooses from
SCHEDULE = (1.0,) * 6 + (-1.0,) * 6  # N; the free rollout, from rest at the origin
PROBES = tuple(  # (x, v, force); the transitions on which one-step error is measured
    (x, v / 2, force) for x in (-1.0, 1.0) for v in range(-3, 4) for force in FORCES
)

TRANSITIONS = 96
# Collection draws position, speed and force uniformly within these bounds.
COVERAGES: dict[Coverage, tuple[float, float, float]] = {
    "narrow": (0.2, 0.2, 0.5),
    "medium": (1.0, 1.0, 1.0),
    "wide": (2.0, 2.0, 2.0),
}
SWEEP_HORIZONS = (1, 4, 8, 12)
MAX_BEAM_WIDTH = 4096


@dataclass(frozen=True)
class CartRecipe:
    """Frozen before outcomes are compared. Every result carries its own copy."""

    coverage: Coverage = "wide"
    horizon: int = 4
    model: ModelName = "affine"
    beam_width: int = 8
    gains: tuple[float, float] = (16.0, 6.5)  # of the feedback controller; see `tune_gains`
    seed: int = 0  # of the collection

    def __post_init__(self) -> None:
        try:  # NumPy integers and lists are welcome, but a project stores plain values
            plain = {
                name: operator.index(getattr(self, name))
                for name in ("horizon", "beam_width", "seed")
            }
            position_gain, speed_gain = map(float, self.gains)
        except (TypeError, ValueError):
            raise InputError(
                "horizon, beam_width and seed must be integers, and gains two numbers"
            ) from None
        vars(self).update(plain, gains=(position_gain, speed_gain))
        rules = {
            "coverage": (self.coverage in COVERAGES, f"one of {', '.join(COVERAGES)}"),
            "model": (self.model in get_args(ModelName), "affine, quadratic or mlp"),
            "horizon": (1 <= self.horizon <= INTERVALS, f"from 1 to {INTERVALS}"),
            "beam_width": (1 <= self.beam_width <= MAX_BEAM_WIDTH, f"from 1 to {MAX_BEAM_WIDTH}"),
            "gains": (all(map(math.isfinite, self.gains)), "finite"),
            "seed": (self.seed >= 0, "0 or more"),
        }
        for name, (holds, rule) in rules.items():
            if not holds:
                raise InputError(f"{name} must be {rule}, not {getattr(self, name)}")


def worlds_of(group: Group) -> tuple[World, ...]:
    return TRANSFER_WORLDS if group == "transfer" else CORE_WORLDS


def custom_starts(starts: Sequence[Sequence[float]]) -> tuple[Start, ...]:
    """A user's starts, checked and without repeats."""
    if len(starts) == 0:
        raise InputError("give at least one start")
    for start in starts:
        if len(start) != 2 or not all(abs(value) <= MAX_START for value in start):
            raise InputError(
                f"a start is a position and a speed within ±{MAX_START:g}, not {start}"
            )
        if any(math.dist(start, reserved) < 1e-6 for reserved in STARTS["reserved"]):
            raise InputError(f"{start} is a reserved start; only opening the reserved ones runs it")
    return tuple(dict.fromkeys((float(x), float(v)) for x, v in starts))
