"""What is settled before training: the chart, the history, and the linear start."""

import functools
from dataclasses import dataclass, replace
from itertools import product, starmap
from weakref import WeakKeyDictionary

import numpy as np

from jaxwm.data.dataset import Dataset
from jaxwm.data.schema import Geometry
from jaxwm.data.trajectories import Trajectories
from jaxwm.evaluation.scoring import HORIZON
from jaxwm.families.latent.chart import Chart, Layout, move_between
from jaxwm.families.latent.free_runs import FreeRuns
from jaxwm.families.latent.levels import unread_columns
from jaxwm.families.latent.log import Log, fitted, least_squares, rms
from jaxwm.families.latent.subspace import LinearFit, Variant, linear_fits

CONTEXTS = (1, 2, 5, 20, 50)
ORDERS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 40)
USUAL_CONTEXT = 20
_RIDGES = (1e-9, 1e-4, 1e-2)
_MAX_PAST_INPUTS = 500
_ROWS_PER_INPUT = 10


@dataclass(frozen=True, eq=False)
class Survey:
    """The linear models of a dataset, and how each does in free runs on both splits."""

    log: Log  # the training split
    fits: tuple[LinearFit, ...]
    scores: tuple[float, ...]  # geometric mean over the columns, against 1 for "nothing changes"

    def simplest(
        self, slack: float, context: int = 1, order: int = 0, highest: int | None = None
    ) -> LinearFit:
        """Within `slack` times the best score, the lowest order and then the shortest history.

        As far as there are any, it has at least this `context` and `order`, up to the `highest`.
        """
        pairs = list(zip(self.fits, self.scores, strict=True))
        pairs = [pair for pair in pairs if highest is None or pair[0].order <= highest]
        for name, least in (("context", context), ("order", order)):
            least = min(least, max(getattr(fit, name) for fit, _ in pairs))
            pairs = [(fit, score) for fit, score in pairs if getattr(fit, name) >= least]
        best = min(score for _, score in pairs)
        good = (fit for fit, score in pairs if score <= slack * best)
        return min(good, key=lambda fit: (fit.order, fit.context))


_UNREAD: WeakKeyDictionary[Trajectories, dict[Geometry, tuple[int, ...]]] = WeakKeyDictionary()


def unread_of(dataset: Dataset) -> tuple[int, ...]:
    """The columns whose level does not matter. It is worked out once for each training split."""
    known, geometry = _UNREAD.setdefault(dataset.train, {}), dataset.schema.geometry
    if geometry not in known:
        known[geometry] = unread_columns(_charted(dataset, ()))
    return known[geometry]


@functools.lru_cache(maxsize=2)
def survey(dataset: Dataset, history: int | None, unread: tuple[int, ...]) -> Survey:
    """Fit each order to each length of history that the data and `history` allow."""
    log = _charted(dataset, unread)
    inputs = min(_MAX_PAST_INPUTS, dataset.train.transitions // _ROWS_PER_INPUT)
    affordable = inputs // (log.layout.move_size + dataset.train.sizes[1])
    steps = min(part.fit_horizon(3 * CONTEXTS[-1]) for part in (dataset.train, dataset.val))
    longest = max(1, min(history or CONTEXTS[-1], affordable, (steps + 2) // 3))
    contexts = sorted({min(context, longest) for context in CONTEXTS})
    # The validation split may be one short stretch, on which a runaway model can get lucky.
    runs = [
        FreeRuns.of(replace(log, data=part), contexts[-1], HORIZON)
        for part in (dataset.train, dataset.val)
    ]

    def score(fit: LinearFit) -> float:
        shares = np.stack([each.shares(fit.params, fit.context) for each in runs])
        return float(np.exp(np.log(shares.mean(axis=0) + 1e-4).mean()))

    def trial(variant: Variant) -> float:
        return min(map(score, linear_fits(log, min(USUAL_CONTEXT, longest), variant, (2, 8))))

    has_geometry = log.layout.plain < len(log.layout.order)
    kinds = product(
        (False, True) if has_geometry else (False,), _RIDGES if longest > 1 else _RIDGES[:1]
    )
    variant = min(starmap(Variant, kinds), key=trial)
    fits = tuple(fit for context in contexts for fit in linear_fits(log, context, variant, ORDERS))
    return Survey(log, fits, tuple(map(score, fits)))


def _charted(dataset: Dataset, unread: tuple[int, ...]) -> Log:
    """Each quaternion turns about the axes in which the other columns tell its turns best."""
    geometry, normalizers = dataset.schema.geometry, dataset.normalizers
    layout = Layout.of(dataset.train.sizes[0], geometry, unread)
    log = Log(dataset.train, normalizers, layout, Chart.of(layout, geometry, normalizers[0]))
    if not (count := len(layout.quaternions)):
        return log
    context = min(2, dataset.train.fit_horizon(2))
    points, actions = log.windows(context, 1, 10_000)
    left_over = []
    for world in (False, True):
        chart = log.chart.about_world_axes(np.full(count, world))
        moves = np.asarray(move_between(layout, chart, points[:, -2], points[:, -1]))
        inputs = np.hstack([points[:, -2, : layout.plain], moves[:, : layout.flat], actions[:, -2]])
        turns = moves[:, layout.flat :]
        misses = fitted(least_squares(inputs, turns), inputs) - turns
        left_over.append(rms(misses.reshape(-1, count, 3), (0, 2)))
    return replace(log, chart=log.chart.about_world_axes(left_over[1] < left_over[0]))
