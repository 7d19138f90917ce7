"""Parameter trees to export payloads, and back. The families say what their tensors are called."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeVar

import jax
import numpy as np
import torch

from bridge import torch_models
from jaxwm.arrays import Json
from jaxwm.errors import InputError
from jaxwm.models.base import WorldModel
from jaxwm.models.network import layers_of
from jaxwm.models.storage import ExportFormat, settings_of
from jaxwm.planning import proposal
from jaxwm.training.families import FAMILIES

Model = TypeVar("Model", WorldModel, proposal.Proposal)


def to_payload(model: WorldModel | proposal.Proposal) -> Json:
    fitting = (form for form in _formats() if type(model) is form.model and form.fits(model))
    if (form := next(fitting, None)) is None:
        raise InputError(f"a {type(model).__name__} has no export format")
    config = form.config(model) | settings_of(model)
    config |= {"producer": "jaxwm", "layout_version": torch_models.LAYOUT_VERSION}
    defaults = {
        "model_config": config,
        "schema": {},
        "environment_names": list(getattr(model, "environment_names", ())),
        "trajectory_metadata": {},
        "metrics": {},
        "step": 0,
    }
    own = {} if form.published else {"model_config": config}
    tensors = {name: torch.from_numpy(array) for name, array in form.tensors(model).items()}
    return defaults | model.metadata | own | {"checkpoint_format": form.label, "model": tensors}


def from_payload(payload: Json) -> WorldModel:
    torch_models.checked_skeleton(payload)
    form = next(form for form in _formats() if form.label == payload["checkpoint_format"])
    model: WorldModel = _read(form, payload)
    return model


def proposal_from_payload(payload: Json) -> proposal.Proposal:
    label = proposal.EXPORT.label
    if not isinstance(payload, dict) or payload.get("checkpoint_format") != label:
        raise InputError(f"not an action proposal, whose checkpoint_format is {label!r}")
    torch_models.own_config(payload)
    try:
        found = _read(proposal.EXPORT, payload)
        width = len(layers_of(found.params)[0]["kernel"]) - found.noise_size - 1
        jax.eval_shape(found.actions, np.zeros((1, width)), np.zeros((1, found.noise_size)))
    except Exception:  # each way in which the tensors can be wrong has an exception of its own
        raise InputError("its tensors are not those of an action proposal") from None
    return found


def _formats() -> Iterator[ExportFormat[Any]]:
    for family in FAMILIES.values():
        yield from family.exports
    yield proposal.EXPORT


def _read(form: ExportFormat[Model], payload: Json) -> Model:
    arrays = {name: tensor.detach().float().numpy() for name, tensor in payload["model"].items()}
    model: Model = jax.device_put(form.read(arrays, payload.get("model_config", {})))
    others = {key: payload[key] for key in payload if key not in ("checkpoint_format", "model")}
    return replace(model, metadata=others)
