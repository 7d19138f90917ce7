"""The exported models in PyTorch. This file needs torch alone, so it can be copied anywhere:

module = module_from_payload(torch.load(path, map_location="cpu", weights_only=True))
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

MLP_FORMAT = "ogbench.deterministic_mlp.export.v1"


@dataclass(frozen=True)
class DeterministicMlpDynamicsConfig:
    state_dim: int
    action_dim: int
    hidden_dims: tuple[int, ...] = (256, 256, 256)


class Normalizer(nn.Module):
    offset: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("offset", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def normalize(self, raw: Tensor) -> Tensor:
        return (raw - self.offset) / self.scale

    def denormalize(self, normalized: Tensor) -> Tensor:
        return normalized * self.scale + self.offset


class DeterministicMlpDynamicsModel(nn.Module):
    """`network` maps the normalised state and action to the change of the normalised state."""

    def __init__(self, config: DeterministicMlpDynamicsConfig) -> None:
        super().__init__()
        self.config = config
        widths = (config.state_dim + config.action_dim, *config.hidden_dims)
        hidden = [part for sizes in pairwise(widths) for part in (nn.Linear(*sizes), nn.SiLU())]
        output = nn.Linear(widths[-1], config.state_dim)
        nn.init.zeros_(output.weight)
        nn.init.zeros_(output.bias)
        self.network = nn.Sequential(*hidden, output)
        self.state_normalizer = Normalizer(config.state_dim)
        self.action_normalizer = Normalizer(config.action_dim)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """Raw [B, S] and raw [B, A] -> the raw next state, [B, S]."""
        return self.rollout(state, action[:, None])[:, 0]

    def rollout(
        self,
        state: Any,
        actions: Any,
        noise: Any = None,
        seed: int = 0,
        num_steps: int = 20,
        environment: str | None = None,
    ) -> Tensor:
        """Raw state [B, S] and raw actions [B, T, A] -> the raw states that follow, [B, T, S].

        The other arguments are a diffusion model's, and are ignored.
        """
        like = self.state_normalizer.scale
        state, actions = (torch.as_tensor(values).to(like) for values in (state, actions))
        sizes = self.config.state_dim, self.config.action_dim
        if actions.ndim != 3 or (*state.shape, actions.shape[2]) != (len(actions), *sizes):
            raise ValueError(
                f"rollout needs a state [B, {sizes[0]}] and actions [B, T, {sizes[1]}], "
                f"not {list(state.shape)} and {list(actions.shape)}"
            )
        states = [self.state_normalizer.normalize(state)]
        for action in self.action_normalizer.normalize(actions).unbind(1):
            states.append(states[-1] + self.network(torch.cat([states[-1], action], dim=-1)))
        return self.state_normalizer.denormalize(torch.stack(states, dim=1)[:, 1:])


def module_from_payload(payload: Any) -> DeterministicMlpDynamicsModel:
    """Build the module for an export's dict, or raise ValueError with the reason in one line."""
    config = mlp_config(payload)
    with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's random stream
        module = DeterministicMlpDynamicsModel(config)
    module.load_state_dict(payload["model"])
    return module.eval()


def mlp_config(payload: Any) -> DeterministicMlpDynamicsConfig:
    """Check an export, and take its sizes from its tensors: `model_config` is not published."""
    if not isinstance(payload, dict) or "checkpoint_format" not in payload:
        raise ValueError("not a world model export: it has no 'checkpoint_format'")
    if payload["checkpoint_format"] != MLP_FORMAT:
        label = str(payload["checkpoint_format"])[:80]
        raise ValueError(f"unknown checkpoint_format {label!r}; this version reads {MLP_FORMAT!r}")
    tensors = payload.get("model")
    if not isinstance(tensors, dict):
        raise ValueError("it has no 'model' dict of tensors")

    def tensor(name: str) -> Tensor:
        value = tensors.get(name)
        if not isinstance(value, Tensor) or not value.is_floating_point() or value.ndim == 0:
            raise ValueError(f"the tensor '{name}' is missing, or is not an array of floats")
        return value

    sizes = {part: len(tensor(f"{part}_normalizer.offset")) for part in ("state", "action")}
    hidden = tuple(len(tensor(f"network.{index}.bias")) for index in (0, 2, 4))
    shapes: dict[str, list[int]] = {
        f"{part}_normalizer.{name}": [size]
        for part, size in sizes.items()
        for name in ("offset", "scale")
    }
    for index, (fan_in, width) in enumerate(
        pairwise((sum(sizes.values()), *hidden, sizes["state"]))
    ):
        shapes[f"network.{2 * index}.weight"] = [width, fan_in]
        shapes[f"network.{2 * index}.bias"] = [width]
    for name, shape in shapes.items():
        if list(tensor(name).shape) != shape:
            raise ValueError(
                f"the tensor '{name}' has shape {list(tensor(name).shape)}, not {shape}"
            )
    if extra := [name for name in tensors if name not in shapes]:
        raise ValueError(f"the tensor {extra[0]!r} is not one of the format's twelve")
    return DeterministicMlpDynamicsConfig(sizes["state"], sizes["action"], hidden)
