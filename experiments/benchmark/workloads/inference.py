"""Rollouts, evaluation and exports, through the calls that users make."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import bridge
from experiments.benchmark.workloads.base import (
    EAGER,
    FLOAT32,
    JAXWM,
    TORCH,
    UNCONFIGURED,
    Round,
    Workload,
    mlp_flops,
    synthetic_dataset,
)

_MLP = "cube-single-mlp"
_UNTUNED = (71, 17, 400)  # state, action and width


def _payload(name: str) -> dict[str, Any]:
    import torch

    from bridge import torch_models

    if name == "ensemble":
        from jaxwm.families.ensemble.model import Ensemble

        return bridge.to_payload(Ensemble.of([bridge.from_payload(_payload(_MLP))] * 5))
    if name != "untuned":
        return dict(torch.load(bridge.pretrained(name), weights_only=True))
    torch.manual_seed(0)
    config = torch_models.DeterministicMlpDynamicsConfig(*_UNTUNED[:2], (_UNTUNED[2],) * 3)
    tensors = torch_models.DeterministicMlpDynamicsModel(config).state_dict()
    tensors["network.6.weight"].normal_(0, 0.005)
    return {"checkpoint_format": torch_models.MLP_FORMAT, "model": tensors}


def _roller(contender: str, name: str) -> Any:
    """`rollout(state, actions, noise)`, which returns once the result is there."""
    if contender.startswith("PyTorch"):
        from experiments.benchmark.baselines.torch_inference import make_rollout

        return make_rollout(_payload(name), contender)
    model = bridge.from_payload(_payload(name))
    model = model.with_bfloat16() if "bfloat16" in contender else model
    return lambda *inputs: np.asarray(model.rollout(*inputs))


def _rollout(contender: str, name: str, batch: int, steps: int, repeats: int) -> Round:
    """Gives the first steps of a few windows: later on, rounding alone parts the paths."""
    tensors = _payload(_MLP if name == "ensemble" else name)["model"]
    generator = np.random.default_rng(0)
    if name == "cube-objects":
        centre = tensors["standardizer.offset"].numpy()
        centre, size = np.concatenate([centre[:19], np.tile(centre[19:28], 4)]), 5
    else:
        centre = tensors["state_normalizer.offset"].numpy()
        size = len(tensors["action_normalizer.offset"])
    state = centre + generator.normal(0, 0.05, (batch, len(centre))).astype(np.float32)
    actions = 0.4 * generator.random((batch, steps, size), np.float32) - 0.2
    shape = (batch, steps, len(centre))
    noise = generator.standard_normal(shape, np.float32) if "diffusion" in name else None
    rollout = _roller(contender, name)

    def work() -> Any:
        for _ in range(repeats):
            states = rollout(state, actions, noise)
        return states

    return lambda: partial(_first_steps, work())


def _first_steps(states: Any) -> np.ndarray:
    return np.asarray(states.cpu() if hasattr(states, "cpu") else states)[:32, :3]


def _rollouts(
    name: str, label: str, batch: int, steps: int, contenders: tuple[str, ...]
) -> Workload:
    repeats = max(1, 3000 // (steps * (1 + batch // 16))) if name == _MLP else 1
    flops = {_MLP: mlp_flops(28, 5), "untuned": mlp_flops(*_UNTUNED)}.get(name)
    return Workload(
        f"rollout: {label}, batch {batch:,}, {steps:,} steps",
        partial(_rollout, name=name, batch=batch, steps=steps, repeats=repeats),
        contenders,
        repeats,
        flops=flops and flops * batch * steps,
    )


def _evaluation(contender: str) -> Round:
    """All 9,010 windows of ten episodes. Gives the mean error of their first step."""
    from jaxwm.data.schema import Schema

    data = synthetic_dataset(Schema.plain(*_UNTUNED[:2]), 10)
    if contender.startswith("PyTorch"):
        from experiments.benchmark.baselines.torch_inference import score

        return partial(score, _roller(contender, "untuned"), data.val)
    from jaxwm.backend.devices import whole_mesh
    from jaxwm.evaluation.scoring import Windows, score_windows

    model, windows = (
        bridge.from_payload(_payload("untuned")),
        Windows.of(data.val, data.schema, 100),
    )
    normalizer = data.val.state_normalizer
    return lambda: score_windows(model, windows, normalizer, whole_mesh()).by_step[0, 0]


def _load_and_save(contender: str) -> Round:
    """Ours also checks both files, and waits until the new one is on disk."""
    import torch

    from bridge.torch_models import module_from_payload

    source = bridge.pretrained(_MLP)

    def work() -> Any:
        with tempfile.TemporaryDirectory() as folder:
            if contender.startswith("jaxwm"):
                bridge.save(model := bridge.load(source), Path(folder, "copy.pt"))
                return model.sizes
            payload = torch.load(source, weights_only=True)
            module = module_from_payload(payload)
            torch.save(payload | {"model": module.state_dict()}, Path(folder, "copy.pt"))
            return module.sizes(0, None)

    return work


ROLLOUTS = (
    *(
        tuple(
            _rollouts(_MLP, "mlp", batch, steps, (*JAXWM, UNCONFIGURED, *TORCH))
            for steps in (10, 100, 1000)
        )
        for batch in (1, 32, 1024, 16_384)
    ),
    tuple(
        _rollouts("untuned", "state 71, width 400", batch, 100, JAXWM + TORCH) for batch in (5, 700)
    ),
    tuple(
        _rollouts("cube-single-diffusion", "diffusion", batch, 100, FLOAT32) for batch in (1, 32)
    ),
    tuple(_rollouts("cube-objects", "objects", batch, 100, FLOAT32) for batch in (1, 256)),
    tuple(_rollouts("ensemble", "ensemble of 5", batch, 100, FLOAT32) for batch in (1, 256)),
)
EVALUATION = (
    (
        Workload(
            "evaluation: 9,010 windows, state 71, width 400",
            _evaluation,
            FLOAT32,
            flops=mlp_flops(*_UNTUNED) * 901_000,
        ),
    ),
)
EXPORTS = ((Workload("load and save an export", _load_and_save, JAXWM[:1] + EAGER[:1]),),)
