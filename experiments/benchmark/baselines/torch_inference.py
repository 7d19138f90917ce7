"""Rollouts, evaluation and CEM in PyTorch."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import torch

from bridge.torch_models import module_from_payload
from jaxwm.data.trajectories import Trajectories

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_CHUNK = 1024 if DEVICE == "cpu" else 2**20  # on a CPU, larger batches fall out of the cache


def autocast(contender: str) -> Any:
    return torch.autocast(DEVICE, torch.bfloat16, enabled="bfloat16" in contender)


def make_module(payload: dict[str, Any], contender: str) -> Any:
    """The exported module. For a "compiled" contender, the work of each step is compiled."""
    module = module_from_payload(payload).to(DEVICE)
    torch.compiler.reset()  # or earlier workloads' shapes would count towards its limit
    # The transformer's cache grows over the first steps, so its shapes may become dynamic.
    methods = {"_step": False, "_denoise": False, "_transform": None}
    for part, (name, dynamic) in product(module.modules(), methods.items()):
        if "compiled" in contender and hasattr(part, name):
            setattr(part, name, torch.compile(getattr(part, name), dynamic=dynamic))
    return module


def make_rollout(payload: dict[str, Any], contender: str) -> Callable[..., torch.Tensor]:
    module = make_module(payload, contender)

    def rollout(state: Any, actions: Any, noise: Any = None) -> torch.Tensor:
        # Autocast keeps its converted weights under no_grad, but not under inference_mode.
        mode = torch.no_grad() if "bfloat16" in contender else torch.inference_mode()
        with mode, autocast(contender):
            parts = [
                module.rollout(
                    *(x if x is None else x[i : i + _CHUNK] for x in (state, actions, noise))
                )
                for i in range(0, len(state), _CHUNK)
            ]
            states = torch.cat(parts) if parts[1:] else parts[0]
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return states

    return rollout


def score(rollout: Callable[..., torch.Tensor], data: Trajectories) -> float:
    """Errors of every 100-step window, by step and by column. Gives that of the first step."""
    parts = data.states, data.actions, data.state_normalizer.scale, data.window_starts(100)
    states, actions, scale, starts = (torch.from_numpy(part).to(DEVICE) for part in parts)
    sums = []
    for chunk in starts.split(_CHUNK):
        rows = chunk[:, None] + torch.arange(100, device=DEVICE)
        errors = ((rollout(states[chunk], actions[rows]) - states[rows + 1]) / scale).square()
        sums.append(errors.sum(dim=0, dtype=torch.float64))
    return float(torch.stack(sums).sum(dim=0)[0].mean() / len(starts))


@torch.inference_mode()
def cem_cost(
    cem: Any, module: Any, cost: Callable[..., Any], state: np.ndarray, seed: int
) -> float:
    """The lowest cost that the cross-entropy method finds, for actions between -1 and 1."""
    torch.manual_seed(seed)
    steps = torch.arange(cem.horizon, device=DEVICE)
    smoothing = torch.linalg.cholesky(cem.smoothness ** (steps[:, None] - steps).abs())
    starts = torch.from_numpy(state).to(DEVICE).expand(cem.samples, -1)
    mean = torch.zeros(cem.horizon, module.config.action_dim, device=DEVICE)
    spread, lowest = torch.full_like(mean, cem.spread), []
    for _ in range(cem.iterations):
        draws = smoothing @ torch.randn(cem.samples, *mean.shape, device=DEVICE)
        draws[0] = 0
        actions = (mean + spread * draws).clamp(-1, 1)
        costs = cost(module.rollout(starts, actions), actions).sum(dim=1)
        best = costs.topk(round(cem.elite_share * cem.samples), largest=False)
        fitted, mean = torch.std_mean(actions[best.indices], dim=0, correction=0)
        spread = 0.2 * spread + 0.8 * fitted
        lowest.append(best.values[0])
    return float(min(lowest))
