"""What is trained is a change to the starting model, in units in which every direction is alike."""

from typing import NamedTuple, Self

import numpy as np

from jaxwm.families.latent.chart import move_between
from jaxwm.families.latent.log import Log, rms
from jaxwm.families.latent.model import Map, Params, advance, encode, past_inputs, step_inputs

_GAIN = 0.3
_LINEAR_GAIN = 4.0  # so that weight decay holds the linear part less tightly than the network
# Of a standardised input. Weaker directions are mostly noise, and are not stretched any further.
_ENCODER_FLOOR, _TRANSITION_FLOOR = 0.01, 0.2
_IDLE_STEP = 0.3  # the step that is assumed of a hidden number which does nothing yet


class Scaling(NamedTuple):
    """A map is trained on `(inputs - mean) @ whitening`, and its outputs are times `gain`."""

    mean: np.ndarray  # [in]
    whitening: np.ndarray  # [in, in]
    gain: np.ndarray  # [out]

    @classmethod
    def of(cls, inputs: np.ndarray, gain: np.ndarray, floor: float) -> Self:
        mean, spread = inputs.mean(axis=0), inputs.std(axis=0)
        spread = np.where(spread > 1e-7, spread, np.inf)
        rows = (inputs - mean) / spread
        variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
        whitening = axes / np.sqrt(np.abs(variances) + floor**2) @ axes.T / spread[:, None]
        return cls(*(part.astype(np.float32) for part in (mean, whitening, _GAIN * gain)))

    def added(self, base: Map, trained: Map) -> Map:
        """`base` with the change that `trained` stands for."""
        whole = {}
        for name, layer in trained.items():
            kernel, bias = layer["kernel"], layer["bias"]
            if name in ("linear", "layer0"):
                kernel = self.whitening @ kernel
                bias = bias - self.mean @ kernel
            if name in ("linear", "output"):
                gain = self.gain * (_LINEAR_GAIN if name == "linear" else 1)
                kernel, bias = kernel * gain, bias * gain
            whole[name] = {
                "kernel": base[name]["kernel"] + kernel,
                "bias": base[name]["bias"] + bias,
            }
        return whole


def scalings_of(log: Log, params: Params, context: int) -> tuple[dict[str, Scaling], np.ndarray]:
    """For each of one member's maps; and the usual step of its move and hidden state, [D + Z]."""
    layout, chart = log.layout, log.chart
    points, actions = log.windows(context, 1, 10_000)
    past, action = (points[:, :-1], actions[:, : context - 1]), actions[:, context - 1]
    now = encode(layout, chart, params["encoder"], *past)
    later = encode(layout, chart, params["encoder"], points[:, 1:], actions[:, 1:context])
    guess = advance(layout, chart, params["transition"], now, action)
    step, miss = (
        rms(np.hstack([move_between(layout, chart, start[0], later[0]), later[1] - start[1]]))
        for start in (now, guess)
    )
    idle, size = np.ptp(now[1], axis=0) == 0, layout.move_size
    step[size:][idle] = miss[size:][idle] = _IDLE_STEP
    hidden = np.where(idle, np.random.default_rng(0).normal(size=now[1].shape), now[1])
    seen = (
        np.asarray(past_inputs(layout, chart, *past)),
        np.asarray(step_inputs(layout, now[0], hidden, action)),
    )
    return {
        "encoder": Scaling.of(seen[0], np.r_[miss[:size], step[size:]], _ENCODER_FLOOR),
        # The miss alone is too small where the linear model only carries a smooth signal on.
        "transition": Scaling.of(seen[1], np.sqrt(step * miss), _TRANSITION_FLOOR),
    }, step
