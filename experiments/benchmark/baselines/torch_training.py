"""Each family's training update in PyTorch. The data and the noise are ready in memory."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, relu, rms_norm, silu

import bridge
from experiments.benchmark.baselines.torch_inference import DEVICE, autocast, make_module
from experiments.benchmark.baselines.torch_soap import Soap
from jaxwm.data.schema import Schema
from jaxwm.families.diffusion import learner as diffusion
from jaxwm.families.mlp import loss as losses
from jaxwm.families.objects import learner as objects
from jaxwm.models.network import layers_of
from jaxwm.models.rollout import window_noise
from jaxwm.training.batches import Draws
from jaxwm.training.loop import Job
from jaxwm.training.optimizers import phase_schedule
from jaxwm.training.recipes import Recipe

Loss = Callable[[Tensor, Tensor], Tensor]  # windows [B, T + 1, S + A], and noise -> their mean loss
Trainable = tuple[list[Tensor], Loss, Callable[[Any, Any], Any]]  # the last draws a batch's noise


def make_updates(
    job: Job, family: str, recipe: Recipe, schema: Schema, draws: Draws, contender: str
) -> Callable[[], list[float]]:
    """Return a function that trains on the batches from the first weights, and gives the losses."""
    build = {"mlp": _mlp, "diffusion": _diffusion, "objects": _objects}[family]
    weights, loss_of, draw = build(job, recipe, schema, contender)
    [phase], first = recipe.phases, [weight.detach().clone() for weight in weights]
    rows = _tensor(job.data.normalizer.normalize(np.hstack([job.data.states, job.data.actions])))
    steps = torch.arange(phase.horizon + 1, device=DEVICE)
    schedule = phase_schedule(phase, job.updates)
    batches = [
        (_tensor(starts), _tensor(draw(starts, seeds)), float(schedule(index)))
        for index, (starts, seeds) in enumerate(zip(*draws, strict=True))
    ]

    def updates() -> list[float]:
        averages, values = [weight.clone() for weight in first], []
        with torch.no_grad():
            torch._foreach_copy_(weights, first)
        optimizer: Any = Soap(weights, 0, recipe.weight_decay)
        if recipe.optimizer == "adamw":
            optimizer = torch.optim.AdamW(weights, 0, weight_decay=recipe.weight_decay, fused=True)
        for starts, noise, optimizer.param_groups[0]["lr"] in batches:
            with autocast(contender):
                loss = loss_of(rows[starts[:, None] + steps], noise)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, recipe.clip_norm)
            optimizer.step()
            with torch.no_grad():
                torch._foreach_lerp_(averages, weights, 1 - recipe.ema_decay)
            values.append(loss.detach())
        return torch.stack(values).tolist()

    return updates


def _tensor(array: Any) -> Tensor:
    return torch.from_numpy(np.array(array, order="C")).to(DEVICE)


def _robust(nmse: Tensor, recipe: Recipe) -> Tensor:
    return nmse if recipe.robust_knee is None else (nmse + recipe.robust_knee**2).sqrt()


def _module(job: Job, contender: str) -> Any:
    return make_module(bridge.to_payload(job.to_model(job.params)), contender)


def _mlp(job: Job, recipe: Recipe, schema: Schema, contender: str) -> Trainable:
    [phase], size = recipe.phases, schema.sizes[0]
    layers = [(layer["kernel"].T, layer["bias"]) for layer in layers_of(job.params)]
    weights: list[Tensor] = [torch.nn.Parameter(_tensor(part)) for pair in layers for part in pair]
    conditioning = job.data.conditioning and list(map(_tensor, job.data.conditioning))
    compiled = torch.compile if "compiled" in contender else lambda function: function

    @compiled
    def step(net: list[Tensor], rows: Tensor) -> Tensor:
        hidden = rows
        for index in range(0, len(net) - 2, 2):
            hidden = silu(linear(hidden, net[index], net[index + 1]))
        return rows[..., :size] + linear(hidden, net[-2], net[-1])

    def loss(windows: Tensor, noise: Tensor) -> Tensor:
        net, before, after = list(weights), windows[:, :-1], windows[:, 1:, :size]
        if conditioning:
            matrix, shift, gain = conditioning
            net[:2] = net[0] @ matrix.T, net[1] + net[0] @ shift
            net[-2:] = net[-2] * gain[:, None], net[-1] * gain

        def error(predicted: Tensor, truth: Tensor) -> Tensor:
            return _robust((predicted - truth).square().mean(dim=-1), recipe).mean()

        if not phase.unrolled:
            return error(step(net, before.flatten(0, 1)), after.flatten(0, 1))
        states = [before[:, 0, :size]]
        for action in before[..., size:].unbind(1):
            states.append(step(net, torch.cat([states[-1], action], dim=1)))
        anchors, truth = (x[:, :: losses.ANCHOR_STRIDE].flatten(0, 1) for x in (before, after))
        strays = before[:, :: losses.RANGE_STRIDE].clone()
        strays[..., :size] += 0.45 * (0.85 * noise[..., -1:]).exp() * noise[..., :-1]
        strays = strays.flatten(0, 1)
        beyond = relu(strays[:, :size].abs() - losses.RANGE_LIMIT)
        allowed = losses.RANGE_LIMIT + losses.RANGE_CONTRACTION * beyond
        return (
            error(torch.stack(states[1:], dim=1), after)
            + losses.ANCHOR_WEIGHT * error(step(net, anchors), truth)
            + losses.RANGE_WEIGHT * relu(step(net, strays).abs() - allowed).mean()
        )

    strays = len(range(0, phase.horizon, losses.RANGE_STRIDE))
    return weights, loss, lambda starts, seeds: window_noise(0, starts, strays, (size + 1,))


def _diffusion(job: Job, recipe: Recipe, schema: Schema, contender: str) -> Trainable:
    [phase], size, module = recipe.phases, schema.sizes[0], _module(job, contender)
    matrix, shift, gain = module.conditioning.buffers()
    heads, (first, hidden, last) = module.transformer, module.denoiser.values()
    limit = diffusion.MAX_RESIDUAL

    def loss(windows: Tensor, drawn: Tensor) -> Tensor:
        noises, uniform = drawn[..., :size], torch.special.ndtr(drawn[..., size:])
        levels, temperature = uniform[..., :1], uniform[:, 0, 1:2]
        forced = uniform[:, 0, 2:] < (diffusion.FORCED_SHARE if phase.unrolled else 2)
        keeps, spoils = (levels * math.pi / 2).cos(), (levels * math.pi / 2).sin()
        state, label, truths = windows[:, 0, :size], 0 * temperature, windows[:, 1:, :size]
        cache: dict[int, Tensor] = {}
        outputs = []
        by_step = (
            x.unbind(1) for x in (windows[:, :-1, size:], truths, noises, levels, keeps, spoils)
        )
        for action, truth, noise, level, keep, spoil in zip(*by_step, strict=True):
            features = torch.addmm(shift, torch.cat([state, action], dim=1), matrix)
            rows = module._transform(torch.cat([features, label, 1 + 0 * label], dim=1), cache)
            normed = rms_norm(rows, rows.shape[-1:], eps=1e-6)
            mean = state + gain * heads.change_output(rows)
            spread = gain * heads.spread_output(normed).clamp(-9, 3).exp()
            residual = ((truth - mean) / spread).detach()
            target = residual.clamp(-limit, limit)
            noisy = keep * target + spoil * noise
            inner = silu(first(torch.cat([noisy, keep, spoil], dim=1)) + heads.context(normed))
            clean = keep * noisy + spoil * last(silu(hidden(inner)))
            estimate = (mean + spread * (clean + keep * (residual - target))).detach()
            state = torch.where(forced, estimate, mean + temperature * spread.detach() * noise)
            label = forced * level
            outputs.append((mean, spread, clean - target))
        means, spreads, misses = (torch.stack(x, dim=1) for x in zip(*outputs, strict=True))
        distance = math.sqrt(2) * (means.detach() - truths).abs() / spreads
        weight = (keeps / (spoils + 1e-6)).square().clamp(max=diffusion.MAX_SNR)
        shape = spreads.log() + limit * (distance / limit).log1p() + weight * misses.square()
        mean_loss = _robust((means - truths).square().mean(dim=2), recipe)
        return (mean_loss + diffusion.shape_weight(recipe) * forced * shape.mean(dim=2)).mean()

    def draw(starts: Any, seeds: Any) -> jax.Array:
        return window_noise(0, seeds, phase.horizon, (size + 3,))

    return list(module.parameters()), loss, draw


def _objects(job: Job, recipe: Recipe, schema: Schema, contender: str) -> Trainable:
    size, module = schema.sizes[0], _module(job, contender)
    averaging, weights = map(_tensor, objects.field_weights(schema))
    offset, scale = map(_tensor, job.data.normalizer)

    def loss(windows: Tensor, noise: Tensor) -> Tensor:
        raw = windows * scale + offset
        predicted = module.rollout(raw[:, 0, :size], raw[:, :-1, size:])
        by_field = ((predicted - raw[:, 1:, :size]) / scale[:size]).square() @ averaging
        return (_robust(by_field.float(), recipe) * weights).mean() / weights.mean()

    return list(module.parameters()), loss, lambda starts, seeds: np.zeros(0)
