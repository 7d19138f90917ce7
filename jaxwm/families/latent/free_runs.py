"""Free runs of one member in NumPy, which are over before JAX could have compiled them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jaxwm.families.latent.chart import move_between
from jaxwm.families.latent.log import Log, rms
from jaxwm.families.latent.model import Params, advance, encode

_RUNS, _STILL_RUNS = 48, 500
_LEAST_CHANGE = 1e-3  # half-ranges; the floor for a column that hardly ever moves


@dataclass(frozen=True, eq=False)
class FreeRuns:
    """A fixed sample of windows."""

    log: Log
    observed: int  # rows before the first predicted one
    points: np.ndarray  # [B, observed + T, S]
    actions: np.ndarray  # [B, observed + T, A]
    still: np.ndarray  # [T, D] the root mean square error of "nothing changes"

    @classmethod
    def of(cls, log: Log, observed: int, horizon: int) -> Self:
        """Short episodes shorten the horizon."""
        horizon = max(1, log.data.fit_horizon(observed - 1 + horizon) - observed + 1)
        many = log.windows(1, horizon, _STILL_RUNS)[0]
        still = rms(
            np.asarray(
                move_between(log.layout, log.chart, many[:, :1].repeat(horizon, 1), many[:, 1:])
            )
        )
        return cls(
            log, observed, *log.windows(observed, horizon, _RUNS), np.maximum(still, _LEAST_CHANGE)
        )

    def errors(self, params: Params, context: int) -> np.ndarray:
        """[T, D] root mean square errors, infinite where they are not a number."""
        layout, chart, observed = self.log.layout, self.log.chart, self.observed
        past = (
            self.points[:, observed - context : observed],
            self.actions[:, observed - context : observed - 1],
        )
        with np.errstate(all="ignore"):
            now, path = encode(layout, chart, params["encoder"], *past), []
            for action in self.actions.swapaxes(0, 1)[observed - 1 : -1]:
                now = advance(layout, chart, params["transition"], now, action)
                path.append(now[0])
            misses = move_between(layout, chart, self.points[:, observed:], np.stack(path, axis=1))
            return np.nan_to_num(rms(np.asarray(misses)), nan=np.inf, posinf=np.inf)

    def shares(self, params: Params, context: int) -> np.ndarray:
        """[D] the error over all steps, as a share of that of "nothing changes"."""
        with np.errstate(over="ignore"):
            return np.asarray(rms(self.errors(params, context)) / rms(self.still))
