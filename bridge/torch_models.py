"""The exported models in PyTorch. This file needs torch alone, so it can be copied anywhere:

module = module_from_payload(torch.load(path, map_location="cpu", weights_only=True))
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm, silu

MLP_FORMAT = "ogbench.deterministic_mlp.export.v1"
LAYOUT_VERSION = 1
FAR = 1024  # half-ranges from zero, past which float64 input keeps its precision


class Buffers(nn.Module):
    """Named tensors that are not trained."""

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)


class Normalizer(Buffers):
    offset: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__(offset=torch.zeros(size), scale=torch.ones(size))

    def normalize(self, raw: Tensor) -> Tensor:
        """Float64 is narrowed only once it has been centred."""
        return ((raw - self.offset) / self.scale).to(self.scale.dtype)

    def denormalize(self, normalized: Tensor) -> Tensor:
        return normalized * self.scale + self.offset


class DynamicsModel(nn.Module):
    """What all families offer. Each supplies `sizes` and `predict`."""

    context = 1  # the observed rows that the model wants, the present one included

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """Raw [B, S] and raw [B, A] -> the raw next state, [B, S]."""
        return self.rollout(state, action[:, None])[:, 0]

    def rollout(
        self,
        state: Any,
        actions: Any,
        noise: Any = None,
        seed: int = 0,
        num_steps: int | None = None,
        environment: str | None = None,
    ) -> Tensor:
        """Raw state [B, S] and raw actions [B, T, A] -> the raw states that follow, [B, T, S].

        To give more observed rows, give states [B, C, S], and actions [B, C - 1 + T, A] that begin
        with those between them. Where float32 cannot resolve the model's data, float64 input gives
        float64 output. The other arguments are the diffusion model's: standard normal `noise`
        [B, T, S] or a `seed` for it, the denoising passes (20), and which environment is meant if
        the state's width fits several. Wrong shapes raise ValueError.
        """
        like = next(self.parameters())
        state, actions = (_as_tensor(values, like.device) for values in (state, actions))
        precise = torch.float64 in (state.dtype, actions.dtype) and self._is_far()
        state, actions = (x.double() if precise else x.to(like) for x in (state, actions))
        sizes = self.sizes(state.shape[-1] if state.ndim else 0, environment)
        context = state[:, None] if state.ndim == 2 else state
        if (
            (context.ndim, actions.ndim) != (3, 3)
            or (len(context), context.shape[2], actions.shape[2]) != (len(actions), *sizes)
            or not 1 <= context.shape[1] <= actions.shape[1] + 1
        ):
            raise ValueError(
                f"rollout needs a state [B, {sizes[0]}] and actions [B, T, {sizes[1]}], "
                f"not {list(state.shape)} and {list(actions.shape)}"
            )
        if (missing := self.context - context.shape[1]) > 0:  # as if it had been at rest
            resting = self.resting_action().to(actions).expand(len(actions), missing, -1)
            context = torch.cat([context[:, :1].expand(-1, missing, -1), context], dim=1)
            actions = torch.cat([resting, actions], dim=1)
        sampling = {"noise": noise, "seed": seed, "passes": num_steps, "environment": environment}
        return self.predict(context, actions, **sampling)

    def sizes(self, state_size: int, environment: str | None) -> tuple[int, int]:
        raise NotImplementedError

    def predict(self, context: Tensor, actions: Tensor, **sampling: Any) -> Tensor:
        raise NotImplementedError

    def resting_action(self) -> Tensor:
        """[A] what stands in for the actions before the first observed row."""
        return self.get_buffer("action_normalizer.offset")

    def _is_far(self) -> bool:
        parts = (part for name, part in self.named_modules() if name.endswith("_normalizer"))
        return any(bool((part.offset.abs() > FAR * part.scale).any()) for part in parts)


def _as_tensor(values: Any, device: torch.device) -> Tensor:
    exact = torch.float64 if isinstance(values, list | tuple) else None
    return torch.as_tensor(values, dtype=exact, device=device)


def _steps(step: Callable[[Tensor, Tensor], Tensor], state: Tensor, actions: Tensor) -> Tensor:
    states = [state]
    for action in actions.unbind(1):
        states.append(step(states[-1], action))
    return torch.stack(states, dim=1)[:, 1:]


@dataclass(frozen=True)
class DeterministicMlpDynamicsConfig:
    state_dim: int
    action_dim: int
    hidden_dims: tuple[int, ...] = (256, 256, 256)


class DeterministicMlpDynamicsModel(DynamicsModel):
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

    def sizes(self, state_size: int, environment: str | None) -> tuple[int, int]:
        return self.config.state_dim, self.config.action_dim

    def predict(self, context: Tensor, actions: Tensor, **sampling: Any) -> Tensor:
        states = _steps(
            self._step,
            self.state_normalizer.normalize(context[:, -1]),
            self.action_normalizer.normalize(actions[:, context.shape[1] - 1 :]),
        )
        return self.state_normalizer.denormalize(states.to(context))

    def _step(self, state: Tensor, action: Tensor) -> Tensor:
        return state + self.network(torch.cat([state, action], dim=-1))


class EnsembleDynamicsModel(DynamicsModel):
    """The mean of the members' own rollouts."""

    def __init__(self, config: DeterministicMlpDynamicsConfig, members: int) -> None:
        super().__init__()
        self.config = config
        self.members = nn.ModuleList(DeterministicMlpDynamicsModel(config) for _ in range(members))

    def sizes(self, state_size: int, environment: str | None) -> tuple[int, int]:
        return self.config.state_dim, self.config.action_dim

    def predict(self, context: Tensor, actions: Tensor, **sampling: Any) -> Tensor:
        members: Any = self.members
        return torch.stack([member.predict(context, actions) for member in members]).mean(dim=0)


def _linears(**shapes: tuple[int, int]) -> nn.ModuleDict:
    return nn.ModuleDict({name: nn.Linear(*shape) for name, shape in shapes.items()})


def _gated_layer(width: int, hidden: int) -> nn.ModuleDict:
    return _linears(gate=(width, hidden), up=(width, hidden), down=(hidden, width))


def _norm(rows: Tensor) -> Tensor:
    return rms_norm(rows, rows.shape[-1:], eps=1e-6)


def _gated(layer: Any, rows: Tensor) -> Tensor:
    normed = _norm(rows)
    return rows + layer.down(silu(layer.gate(normed)) * layer.up(normed))


class DiffusionForcingModel(DynamicsModel):
    """Samples one token at a time, with a key/value cache. docs/diffusion.md explains the parts."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.config, shape = config, config["architecture"]
        self.columns: dict[str, list[int]] = config["environment_columns"]
        self.passes, self.stabilization = (
            config["sampling"][k] for k in ("passes", "stabilization")
        )
        size, width, small = config["state_dim"], shape["width"], shape["denoiser_width"]
        features, attended = config["feature_dim"], shape["heads"] * shape["head_size"]
        self.transformer: Any = _linears(
            input=(features + 1 + len(self.columns), width),
            change_output=(width, size),
            spread_output=(width, size),
            context=(width, small),
        )
        for index in range(shape["layers"]):
            attention = _linears(project=(width, 3 * attended), merge=(attended, width))
            attention.recency = nn.Parameter(torch.zeros(shape["window"], shape["heads"]))
            self.transformer[f"attention{index}"] = attention
            self.transformer[f"gated{index}"] = _gated_layer(width, shape["hidden"])
        self.denoiser: Any = _linears(
            input=(size + 2, small), hidden=(small, small), output=(small, size)
        )
        self.state_normalizer = Normalizer(size)
        self.action_normalizer = Normalizer(config["action_dim"])
        self.conditioning: Any = Buffers(
            matrix=torch.zeros(size + config["action_dim"], features),
            shift=torch.zeros(features),
            gain=torch.ones(size),
        )

    def sizes(self, state_size: int, environment: str | None) -> tuple[int, int]:
        return len(self.columns[self._choose(state_size, environment)]), self.config["action_dim"]

    def predict(self, context: Tensor, actions: Tensor, **sampling: Any) -> Tensor:
        name = self._choose(context.shape[2], sampling["environment"])
        (batch, known, size), noise = context.shape, sampling["noise"]
        passes = self.passes if sampling["passes"] is None else sampling["passes"]
        needed = [batch, actions.shape[1] - known + 1, size]
        if noise is None:
            noise = torch.randn(needed, generator=torch.Generator().manual_seed(sampling["seed"]))
        noise = torch.as_tensor(noise).to(self.conditioning.gain)
        if list(noise.shape) != needed or passes < 1:
            raise ValueError(f"rollout needs noise {needed}, and at least one pass")

        matrix, shift, gain = self.conditioning.buffers()
        columns = torch.tensor(self.columns[name], device=context.device)
        mask = torch.zeros_like(gain).index_fill(0, columns, 1)
        present = (1 - mask) @ matrix[: len(mask)].abs() == 0  # features of no absent column
        matrix, shift = matrix * present, shift * present
        which = gain.new_tensor([each == name for each in self.columns]).expand(batch, -1)
        context, noise = (
            x.new_zeros(*x.shape[:2], len(mask)).index_copy(2, columns, x) for x in (context, noise)
        )
        states = list((self.state_normalizer.normalize(context) * mask).unbind(1))
        cache: dict[int, Tensor] = {}
        for index, action in enumerate(self.action_normalizer.normalize(actions).unbind(1)):
            level = gain.new_full((batch, 1), self.stabilization if index >= known else 0.0)
            features = torch.addmm(shift, torch.cat([states[index], action], dim=1), matrix)
            rows = self._transform(torch.cat([features, level, which], dim=1), cache)
            if index >= known - 1:
                normed = _norm(rows)
                spread = self.transformer.spread_output(normed).clamp(-9, 3).exp()
                clean = self._denoise(noise[:, index - known + 1], normed, mask, passes)
                change = self.transformer.change_output(rows) + spread * clean
                states.append((states[index] + gain * change) * mask)
        predicted = torch.stack(states, 1)[:, known:].to(context)
        return self.state_normalizer.denormalize(predicted)[..., columns]

    def _transform(self, token: Tensor, cache: dict[int, Tensor]) -> Tensor:
        """One token [B, F] through the layers; each has [B, 2, heads, tokens, size] in `cache`."""
        shape, rows = self.config["architecture"], self.transformer.input(token)
        for index in range(shape["layers"]):
            layer = self.transformer[f"attention{index}"]
            parts = layer.project(_norm(rows)).unflatten(1, (3, shape["heads"], 1, -1))
            kept = torch.cat([cache[index], parts[:, 1:]], 3) if index in cache else parts[:, 1:]
            kept = cache[index] = kept[:, :, :, -shape["window"] :]
            bias = layer.recency[-kept.shape[3] :].T[:, None]
            mixed = nn.functional.scaled_dot_product_attention(
                parts[:, 0], kept[:, 0], kept[:, 1], bias
            )
            rows = _gated(self.transformer[f"gated{index}"], rows + layer.merge(mixed.flatten(1)))
        return rows

    def _denoise(self, noise: Tensor, rows: Tensor, mask: Tensor, passes: int) -> Tensor:
        """DDIM, from pure noise [B, S] to a clean token in units of the predicted spread."""
        first, hidden, last = self.denoiser.values()
        angles = [(1 - done / passes) * math.pi / 2 for done in range(1, passes + 1)]
        mixing = noise.new_tensor([[math.cos(angle), math.sin(angle)] for angle in angles])
        contexts = self.transformer.context(rows) + (mixing @ first.weight[:, -2:].T)[:, None]
        noisy, kernel = noise * math.sin(angles[0]), first.weight[:, :-2].T
        # With the clean token written out, each pass is a rotation by the same angle.
        keep, gain = math.cos(math.pi / 2 / passes), math.sin(math.pi / 2 / passes) * mask
        for context in (contexts[:-1] + first.bias).unbind():
            output = last(silu(hidden(silu(torch.addmm(context, noisy, kernel)))))
            noisy = torch.addcmul(keep * noisy, gain, output)
        return noisy

    def _choose(self, state_size: int, name: str | None) -> str:
        fitting = [each for each, columns in self.columns.items() if len(columns) == state_size]
        options = [name] if name else fitting if len(self.columns) > 1 else list(self.columns)
        if len(options) != 1 or options[0] not in self.columns:
            raise ValueError(f"name one of the model's environments: {', '.join(self.columns)}")
        return options[0]


class ObjectDynamicsModel(DynamicsModel):
    """The object-centred model, for any number of bodies."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.config, layout = config, config["layout"]
        self.parts = [layout[f"{part}_size"] for part in ("robot", "body", "action")]
        robot, body, action = self.parts
        arm, each, pair = (config["widths"][part] for part in ("robot", "body", "pair"))
        self.network: Any = _linears(
            robot_input=(robot + action, arm),
            body_input=(body + 6, each),
            robot_to_body=(arm, each),
            body_to_pair=(each, 2 * pair),
            pair_input=(6, pair),
            pair_hidden=(pair, pair),
            pair_to_body=(pair, each),
            body_to_robot=(each, arm),
            result_to_body=(arm, each),
            body_gate=(each, each),
            robot_hidden=(arm, arm),
            robot_output=(arm, robot),
            body_output=(each, body),
        )
        self.network.body_gated = _gated_layer(each, each)
        self.network.robot_gated = _gated_layer(arm, arm)
        self.standardizer = Normalizer(sum(self.parts))
        self.register_buffer("gain", torch.ones(robot + body))

    def sizes(self, state_size: int, environment: str | None) -> tuple[int, int]:
        robot, body, action = self.parts
        return robot + max(1, (state_size - robot) // body) * body, action

    def predict(self, context: Tensor, actions: Tensor, **sampling: Any) -> Tensor:
        return _steps(self._step, context[:, -1], actions[:, context.shape[1] - 1 :])

    def _step(self, state: Tensor, action: Tensor) -> Tensor:
        net, layout, (size, body_size, _) = self.network, self.config["layout"], self.parts
        robot, bodies = state[:, :size], state[:, size:].unflatten(1, (-1, body_size))
        tool = robot.narrow(1, layout["tool_column"], 3)[:, None]
        offsets = (bodies.narrow(2, layout["body_column"], 3) - tool) / layout["contact_distance"]
        scalers = (part.split(self.parts) for part in self.standardizer.buffers())
        robot, bodies, action = (
            (raw - offset) / scale
            for raw, offset, scale in zip((robot, bodies, action), *scalers, strict=True)
        )

        robot, bodies = robot.clamp(-10, 10), bodies.clamp(-10, 10)

        def near(offsets: Tensor) -> Tensor:
            return 2 * torch.cat([offsets, offsets / 4], dim=-1).tanh()

        def influence(offsets: Tensor) -> Tensor:
            return (-(offsets / 2.5).square().sum(dim=-1, keepdim=True)).exp()

        arm = silu(net.robot_input(torch.cat([robot, action], dim=-1)))
        body = net.body_input(torch.cat([bodies, near(offsets)], dim=-1))
        body, touch = silu(body + net.robot_to_body(arm)[:, None]), influence(offsets)
        apart = offsets[:, None] - offsets[:, :, None]
        own, other = net.body_to_pair(body).chunk(2, dim=-1)
        pair = silu(net.pair_input(near(apart)) + own[:, :, None] + other[:, None])
        others = 1 - torch.eye(body.shape[1]).to(body)[..., None]
        contacts = (silu(net.pair_hidden(pair)) * influence(apart) * others).sum(dim=2)
        body = _gated(net.body_gated, body + net.pair_to_body(contacts))
        arm = _gated(net.robot_gated, arm + net.body_to_robot((body * touch).sum(dim=1)))
        body = silu(net.body_gate(_norm(body))) * (body + touch * net.result_to_body(arm)[:, None])
        gain = self.get_buffer("gain")
        moves = net.robot_output(arm + silu(net.robot_hidden(arm))) * gain[:size]
        return state + torch.cat([moves, (net.body_output(body) * gain[size:]).flatten(1)], dim=1)


class LatentDynamicsModel(DynamicsModel):
    """The latent model, and the linear one, which lacks its networks. See docs/latent.md."""

    def __init__(self, config: dict[str, Any], tensors: dict[str, Any]) -> None:
        super().__init__()
        self.config, self.context, layout = config, config["rows"], config["layout"]
        size, action_size = config["state_dim"], config["action_dim"]
        plain, turns = layout["read"] + layout["unread"], len(layout["quaternions"])
        self.order = [
            *plain,
            *layout["angles"],
            *(c for each in layout["quaternions"] for c in each),
        ]
        if sorted(self.order) != list(range(size)) or self.context < 1:
            raise TypeError("its layout does not cover the state")
        self.read, self.parts = len(layout["read"]), [len(plain), len(layout["angles"]), 4 * turns]
        self.move_size, features = size - turns, self.read + 2 * len(layout["angles"]) + 10 * turns
        outputs = _tensor(tensors, "encoder.linear.bias").shape
        past = features + (self.context - 1) * (self.move_size + action_size)
        self.encoder = _member_maps(tensors, "encoder", past, outputs)
        present = features + outputs[-1] - self.move_size + action_size
        self.transition = _member_maps(tensors, "transition", present, outputs)
        self.chart: Any = Buffers(
            offset=torch.zeros(size), scale=torch.ones(size), signs=torch.ones(turns, 3, 4)
        )
        self.state_normalizer = Normalizer(size)
        self.action_normalizer = Normalizer(action_size)

    def sizes(self, state_size: int, environment: str | None) -> tuple[int, int]:
        return self.config["state_dim"], self.config["action_dim"]

    def predict(self, context: Tensor, actions: Tensor, **sampling: Any) -> Tensor:
        states = self.state_normalizer.normalize(context[:, -self.context :])
        actions = self.action_normalizer.normalize(actions[:, context.shape[1] - self.context :])
        plain, angles, turns = self._split(
            states[..., self.order] * self.chart.scale + self.chart.offset
        )
        turns = _unit(turns)
        same_side = (turns[:, :-1] * turns[:, 1:]).sum(dim=-1, keepdim=True) >= 0
        later = torch.where(same_side, turns[:, 1:], -turns[:, 1:])
        rotations = 2 * (self._axes(turns[:, :-1]) * later[..., None, :]).sum(dim=-1)
        moves = [plain.diff(dim=1), _wrapped(angles.diff(dim=1)), rotations.flatten(2)]
        past = torch.cat([*moves, actions[:, : self.context - 1]], dim=2).flatten(1)
        point: tuple[Tensor, ...] = plain[:, -1], angles[:, -1], turns[:, -1]
        found = _apply_maps(self.encoder, torch.cat([self._features(point), past], dim=-1))
        point, hidden = self._moved(point, found), found[..., self.move_size :]
        path = [point]
        for action in actions[:, self.context - 1 :].unbind(1):
            inputs = [self._features(path[-1]), hidden, action.expand(len(hidden), -1, -1)]
            change = _apply_maps(self.transition, torch.cat(inputs, dim=-1).clamp(-100, 100))
            path.append(self._moved(path[-1], change))
            hidden = hidden + change[..., self.move_size :]
        plain, angles, turns = (
            torch.stack(x, dim=2).mean(dim=0)[:, 1:] for x in zip(*path, strict=True)
        )
        points = torch.cat([plain, _wrapped(angles), _unit(turns).flatten(2)], dim=-1)
        back = sorted(range(len(self.order)), key=self.order.__getitem__)
        states = ((points - self.chart.offset) / self.chart.scale)[..., back]
        return self.state_normalizer.denormalize(states.to(context))

    def _split(self, points: Tensor) -> tuple[Tensor, ...]:
        plain, angles, turns = points.split(self.parts, dim=-1)
        return plain, angles, turns.unflatten(-1, (self.parts[2] // 4, 4))

    def _axes(self, turns: Tensor) -> Tensor:
        """[..., Q, 4] -> the three ways in which each can turn, [..., Q, 3, 4]."""
        places = [1, 0, 3, 2, 2, 3, 0, 1, 3, 2, 1, 0]
        return turns[..., places].unflatten(-1, (3, 4)) * self.chart.signs

    def _features(self, point: tuple[Tensor, ...]) -> Tensor:
        plain, angles, turns = point
        pairs = (
            turns[..., [0, 0, 0, 0, 1, 1, 1, 2, 2, 3]] * turns[..., [0, 1, 2, 3, 1, 2, 3, 2, 3, 3]]
        )
        return torch.cat(
            [plain[..., : self.read], angles.cos(), angles.sin(), pairs.flatten(-2)], -1
        )

    def _moved(self, point: tuple[Tensor, ...], change: Tensor) -> tuple[Tensor, ...]:
        (plain, angles, turns), count = point, self.parts[2] // 4
        moves = change[..., : self.move_size].split([*self.parts[:2], 3 * count], dim=-1)
        turn = (moves[2].unflatten(-1, (count, 3, 1)) * self._axes(turns)).sum(dim=-2)
        return plain + moves[0], angles + moves[1], _unit(turns + turn / 2)


class MemberLinear(nn.Module):
    """A linear layer for each of K members: [B, in] or [K, B, in] -> [K, B, out]."""

    def __init__(self, inputs: int, members: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(members, outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(members, outputs))

    def forward(self, rows: Tensor) -> Tensor:
        return rows @ self.weight.mT + self.bias[:, None]


def _member_maps(
    tensors: dict[str, Any], name: str, inputs: int, outputs: torch.Size
) -> nn.ModuleDict:
    maps = nn.ModuleDict({"linear": MemberLinear(inputs, *outputs)})
    while f"{name}.{(layer := f'layer{len(maps) - 1}')}.bias" in tensors:
        width = _tensor(tensors, f"{name}.{layer}.bias").shape[-1] // 3
        maps[layer], inputs = MemberLinear(inputs, outputs[0], 3 * width), 2 * width
    if len(maps) > 1:
        maps["output"] = MemberLinear(inputs, *outputs)
    return maps


def _apply_maps(maps: nn.ModuleDict, rows: Tensor) -> Tensor:
    linear, *layers = maps.values()
    hidden = rows
    for layer in layers[:-1]:
        plain, gate, gated = layer(hidden).clamp(-8, 8).chunk(3, dim=-1)
        hidden = torch.cat([plain.tanh(), silu(gate) * gated], dim=-1)
    result: Tensor = linear(rows) + layers[-1](hidden) if layers else linear(rows)
    return result


def _unit(turns: Tensor) -> Tensor:
    return turns * (turns.square().sum(dim=-1, keepdim=True) + 1e-12).rsqrt()


def _wrapped(angles: Tensor) -> Tensor:
    return angles - 2 * math.pi * (angles / (2 * math.pi)).round()


def module_from_payload(payload: Any) -> DynamicsModel:
    """Build the module for an export's dict, or raise ValueError with the reason in one line."""
    module = checked_skeleton(payload)
    tensors = {name: value.detach().float().clone() for name, value in payload["model"].items()}
    module.load_state_dict(tensors, assign=True)
    return module.eval()


def checked_skeleton(payload: Any) -> DynamicsModel:
    """The module of an export, without storage, once its tensors are known to fit it."""
    if not isinstance(payload, dict) or "checkpoint_format" not in payload:
        raise ValueError("not a world model export: it has no 'checkpoint_format'")
    label, tensors = str(payload["checkpoint_format"])[:80], payload.get("model")
    if label not in TWINS:
        raise ValueError(f"unknown checkpoint_format {label!r} for a world model")
    if not isinstance(tensors, dict):
        raise ValueError("it has no 'model' dict of tensors")
    # A v1 file is read from its tensors alone: what its `model_config` holds is not published.
    config = {} if label == MLP_FORMAT else own_config(payload)
    try:
        with torch.device("meta"):  # no memory, and the caller's random stream is left alone
            module = TWINS[label](config, tensors)
    except (AttributeError, KeyError, RuntimeError, TypeError):
        raise ValueError("its 'model_config' is incomplete or damaged") from None
    check_tensors(tensors, {name: value.shape for name, value in module.state_dict().items()})
    return module


def own_config(payload: dict[str, Any]) -> dict[str, Any]:
    config = payload.get("model_config")
    if not isinstance(config, dict) or config.get("producer") != "jaxwm":
        raise ValueError(
            f"another program wrote this {payload['checkpoint_format']} file; the format's tensor "
            "names are not published, so only files with jaxwm's own names can be read"
        )
    if config.get("layout_version") != LAYOUT_VERSION:
        raise ValueError("it was written by a newer jaxwm; upgrade to read it")
    return config


def check_tensors(tensors: dict[str, Any], shapes: dict[str, Any]) -> None:
    for name, shape in shapes.items():
        if (found := list(_tensor(tensors, name).shape)) != list(shape):
            raise ValueError(f"the tensor '{name}' has shape {found}, not {list(shape)}")
    if extra := [name for name in tensors if name not in shapes]:
        raise ValueError(f"the tensor {extra[0]!r} is not one of the format's {len(shapes)}")


def _tensor(tensors: dict[str, Any], name: str) -> Tensor:
    value = tensors.get(name)
    if not isinstance(value, Tensor) or not value.is_floating_point() or value.ndim == 0:
        raise ValueError(f"the tensor '{name}' is missing, or is not an array of floats")
    return value


def _mlp_config(
    tensors: dict[str, Any], layers: int, prefix: str = ""
) -> DeterministicMlpDynamicsConfig:
    names = ["state_normalizer.offset", "action_normalizer.offset"]
    names += [f"network.{2 * index}.bias" for index in range(layers)]
    state, action, *hidden = (len(_tensor(tensors, prefix + name)) for name in names)
    return DeterministicMlpDynamicsConfig(state, action, tuple(hidden))


# The torch twin of each label, from a file's `model_config` and its tensors.
TWINS: dict[str, Callable[[dict[str, Any], dict[str, Any]], DynamicsModel]] = {
    MLP_FORMAT: lambda _, tensors: DeterministicMlpDynamicsModel(_mlp_config(tensors, 3)),
    "jaxwm.mlp.export.v1": lambda config, tensors: DeterministicMlpDynamicsModel(
        _mlp_config(tensors, len(config["hidden_dims"]))
    ),
    "jaxwm.ensemble.export.v1": lambda config, tensors: EnsembleDynamicsModel(
        _mlp_config(tensors, len(config["hidden_dims"]), "members.0."),
        sum(name.endswith("network.0.bias") for name in tensors),
    ),
    "ogbench.heterogeneous_df.export.v2": lambda config, _: DiffusionForcingModel(config),
    "jaxwm.objects.export.v1": lambda config, _: ObjectDynamicsModel(config),
    "jaxwm.latent.export.v1": LatentDynamicsModel,
    "jaxwm.linear.export.v1": LatentDynamicsModel,
}
