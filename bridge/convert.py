"""Parameter trees to export payloads, and back."""

from dataclasses import asdict
from typing import Any

import jax
import numpy as np
import torch

from bridge.torch_models import MLP_FORMAT, mlp_config
from jaxwm.data.normalizer import Normalizer
from jaxwm.errors import InputError
from jaxwm.models.base import WorldModel
from jaxwm.models.mlp import MlpModel, layers_of, params_of

LAYOUT_VERSION = 1
_NORMALIZERS = ("state_normalizer", "action_normalizer")


def to_payload(model: WorldModel) -> dict[str, Any]:
    if not isinstance(model, MlpModel) or len(model.params) != 4:
        raise InputError("only an MLP with three hidden layers has an export format")
    arrays = {}
    for index, layer in enumerate(layers_of(model.params)):
        arrays[f"network.{2 * index}.weight"] = np.transpose(layer["kernel"])
        arrays[f"network.{2 * index}.bias"] = layer["bias"]
    for name in _NORMALIZERS:
        arrays |= {f"{name}.{key}": part for key, part in getattr(model, name)._asdict().items()}
    tensors = {
        name: torch.from_numpy(np.array(array, np.float32, order="C"))
        for name, array in arrays.items()
    }
    payload = {"checkpoint_format": MLP_FORMAT, "model": tensors}
    config = asdict(mlp_config(payload)) | {"producer": "jaxwm", "layout_version": LAYOUT_VERSION}
    defaults = {
        "model_config": config,
        "schema": {},
        "environment_names": [],
        "trajectory_metadata": {},
        "metrics": {},
        "step": 0,
    }
    return defaults | model.metadata | payload


def from_payload(payload: Any) -> WorldModel:
    mlp_config(payload)
    arrays = {name: tensor.detach().float().numpy() for name, tensor in payload["model"].items()}
    layers = [
        {"kernel": arrays[f"network.{index}.weight"].T, "bias": arrays[f"network.{index}.bias"]}
        for index in (0, 2, 4, 6)
    ]
    normalizers = [
        Normalizer(arrays[f"{name}.offset"], arrays[f"{name}.scale"]) for name in _NORMALIZERS
    ]
    others = {key: payload[key] for key in payload if key not in ("checkpoint_format", "model")}
    return MlpModel(*jax.device_put((params_of(layers), *normalizers)), metadata=others)
