"""Parameter trees to export payloads, and back."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import torch

from bridge import torch_models
from jaxwm.errors import InputError
from jaxwm.families.diffusion.model import DiffusionModel
from jaxwm.families.ensemble.model import Ensemble
from jaxwm.families.mlp.model import MlpModel
from jaxwm.families.objects.model import ObjectModel
from jaxwm.models.base import WorldModel
from jaxwm.models.network import layers_of
from jaxwm.models.storage import arrays_of, rebuild, settings_of
from jaxwm.planning.proposal import Proposal

Names = tuple[tuple[str, str], ...]  # the start of an array's name, and that of its tensor's


def _mlp_config(model: MlpModel) -> dict[str, Any]:
    if len(model.params) != 4:
        raise InputError("only an MLP with three hidden layers has an export format")
    hidden = tuple(len(layer["bias"]) for layer in layers_of(model.params)[:-1])
    return {"state_dim": model.sizes[0], "action_dim": model.sizes[1], "hidden_dims": hidden}


def _diffusion_config(model: DiffusionModel) -> dict[str, Any]:
    environments = model.environments
    columns = {name: environments.columns(i).tolist() for i, name in enumerate(environments.names)}
    return {
        "state_dim": len(model.conditioning.gain),
        "action_dim": model.sizes[1],
        "feature_dim": len(model.conditioning.shift),
        "environment_columns": columns,
    }


class Format(NamedTuple):
    label: str
    names: Names
    config: Callable[[Any], dict[str, Any]] = lambda model: {}  # beside the model's own settings


_MLP_NAMES = tuple((f"params.layer{index}.", f"network.{2 * index}.") for index in range(4))
FORMATS: dict[type, Format] = {
    MlpModel: Format(torch_models.MLP_FORMAT, _MLP_NAMES, _mlp_config),
    Ensemble: Format(torch_models.ENSEMBLE_FORMAT, (), lambda model: _mlp_config(model.members[0])),
    DiffusionModel: Format(
        torch_models.DIFFUSION_FORMAT,
        (("params.transformer.", "transformer."), ("params.denoiser.", "denoiser.")),
        _diffusion_config,
    ),
    ObjectModel: Format(torch_models.OBJECTS_FORMAT, (("params.", "network."),)),
    Proposal: Format("jaxwm.proposal.export.v1", (("params.", "network."),)),
}


def to_payload(model: Any) -> dict[str, Any]:
    if type(model) not in FORMATS:
        raise InputError(f"a {type(model).__name__} has no export format")
    form = FORMATS[type(model)]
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
    # A v1 file keeps the config it came with; in the others it is part of the model.
    own = {} if isinstance(model, MlpModel) else {"model_config": config}
    payload = {"checkpoint_format": form.label, "model": _tensors(model)}
    return defaults | model.metadata | own | payload


def from_payload(payload: Any) -> WorldModel:
    torch_models.checked_skeleton(payload)
    [family] = (key for key, form in FORMATS.items() if form.label == payload["checkpoint_format"])
    model: WorldModel = jax.device_put(_model(family, payload["model"], payload))
    return replace(model, metadata=_other_entries(payload))


def proposal_from_payload(payload: Any) -> Proposal:
    label = FORMATS[Proposal].label
    if not isinstance(payload, dict) or payload.get("checkpoint_format") != label:
        raise InputError(f"not an action proposal, whose checkpoint_format is {label!r}")
    torch_models.own_config(payload)
    try:
        proposal: Proposal = _model(Proposal, payload["model"], payload)
        width = len(layers_of(proposal.params)[0]["kernel"]) - proposal.noise_size - 1
        jax.eval_shape(proposal.actions, np.zeros((1, width)), np.zeros((1, proposal.noise_size)))
    except Exception:  # each way in which the tensors can be wrong has an exception of its own
        raise InputError("its tensors are not those of an action proposal") from None
    return replace(proposal, metadata=_other_entries(payload))


def _tensors(model: Any) -> dict[str, torch.Tensor]:
    if isinstance(model, Ensemble):
        return {
            f"members.{index}.{name}": tensor
            for index, member in enumerate(model.members)
            for name, tensor in _tensors(member).items()
        }
    tensors = {}
    for name, array in arrays_of(model).items():
        if name.endswith(".kernel"):
            name, array = name.removesuffix("kernel") + "weight", np.transpose(array)
        values = np.array(array, np.float32, order="C")
        tensors[_renamed(name, FORMATS[type(model)].names)] = torch.from_numpy(values)
    return tensors


def _model(family: type, tensors: dict[str, torch.Tensor], payload: dict[str, Any]) -> Any:
    if family is Ensemble:
        members: dict[int, dict[str, torch.Tensor]] = {}
        for name, tensor in tensors.items():
            _, index, rest = name.split(".", 2)
            members.setdefault(int(index), {})[rest] = tensor
        return Ensemble.of([_model(MlpModel, members[index], payload) for index in sorted(members)])
    arrays, backwards = {}, tuple((new, old) for old, new in FORMATS[family].names)
    for name, tensor in tensors.items():
        array = tensor.detach().float().numpy()
        name, turned = re.subn(r"\.weight$", ".kernel", name)
        arrays[_renamed(name, backwards)] = array.T if turned else array
    return rebuild(family, payload.get("model_config", {}), arrays)


def _other_entries(payload: dict[str, Any]) -> dict[str, Any]:
    return {key: payload[key] for key in payload if key not in ("checkpoint_format", "model")}


def _renamed(name: str, names: Names) -> str:
    renamed = (new + name.removeprefix(old) for old, new in names if name.startswith(old))
    return next(renamed, name)
