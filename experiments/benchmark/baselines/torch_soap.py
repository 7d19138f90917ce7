"""SOAP in PyTorch, with the settings and the schedule of work of `jaxwm.training.soap`."""

from typing import Any

import torch


class Soap(torch.optim.Optimizer):
    def __init__(self, weights: Any, lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})
        self.count = 0

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group], self.count = self.param_groups, self.count + 1
        for weight in group["params"]:
            state, gradient = self.state[weight], weight.grad
            if gradient is None:
                continue
            if not state:
                sides = weight.shape if weight.ndim == 2 else ()
                state["mean"], state["square"] = torch.zeros_like(weight), torch.zeros_like(weight)
                state["bases"] = [torch.eye(size, device=weight.device) for size in sides]
                state["factors"] = [torch.zeros_like(basis) for basis in state["bases"]]
            bases = state["bases"]
            rotated = bases[0].T @ gradient @ bases[1] if bases else gradient
            mean = state["mean"].lerp_(rotated, 0.05) / (1 - 0.95**self.count)
            square = state["square"].lerp_(rotated.square(), 0.01) / (1 - 0.99**self.count)
            change = mean / (square.sqrt_() + 1e-8)
            change = bases[0] @ change @ bases[1].T if bases else change
            weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(change, alpha=group["lr"])
            if bases and self.count % 4 == 0:
                for factor, side in zip(state["factors"], (gradient, gradient.T), strict=True):
                    factor.lerp_(side @ side.T, 1 - 0.99**4)
                if self.count % (8 if self.count <= 40 else 40) == 0:
                    self._refresh(state)

    def _refresh(self, state: dict[str, Any]) -> None:
        values, bases = zip(*map(torch.linalg.eigh, state["factors"]), strict=True)
        left, right = (old.T @ new for old, new in zip(state["bases"], bases, strict=True))
        state["mean"], state["bases"] = left.T @ state["mean"] @ right, bases
        if self.count <= 40:
            shares = (torch.nn.functional.normalize(each.abs() + 1e-30, 1, 0, 0) for each in values)
            state["square"] = torch.outer(*shares) * state["square"].sum()
        else:
            state["square"] = left.square().T @ state["square"] @ right.square()
