"""The reference protocol's update in eager PyTorch, with the data already normalised in memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from bridge.torch_models import module_from_payload
from jaxwm.training.recipes import REFERENCE


def make_updates(
    payload: dict[str, Any], rows: np.ndarray, autocast: bool
) -> Callable[[np.ndarray], list[float]]:
    """Return `updates(starts [K, B]) -> K losses`, training the payload's network on `rows`."""
    module, [phase] = module_from_payload(payload), REFERENCE.phases
    network, size, data = module.network, module.config.state_dim, torch.from_numpy(rows)
    weights = list(network.parameters())
    averages = [weight.detach().clone() for weight in weights]
    optimizer = torch.optim.AdamW(
        weights, phase.learning_rate, weight_decay=REFERENCE.weight_decay, fused=True
    )
    steps = torch.arange(phase.horizon)

    def update(starts: torch.Tensor) -> float:
        index = (starts[:, None] + steps).ravel()
        before, after = data[index], data[index + 1, :size]
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            change = network(before)
        loss = torch.nn.functional.mse_loss(before[:, :size] + change, after)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, REFERENCE.clip_norm)
        optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(averages, list[torch.Tensor](weights), 1 - REFERENCE.ema_decay)
        return loss.item()

    return lambda batches: [update(starts) for starts in torch.from_numpy(batches)]
