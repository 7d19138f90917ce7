"""An event planner as one PyTorch file, which holds only tensors and plain values."""

import dataclasses
from os import PathLike
from pathlib import Path
from typing import get_type_hints

import jax
import numpy as np
import torch
from flax.traverse_util import unflatten_dict

from bridge import torch_models
from bridge.archive import read_export, write_export
from jaxwm.arrays import Json, PyTree
from jaxwm.errors import InputError
from jaxwm.models.storage import arrays_of
from jaxwm.planning.events.cutting import Situation
from jaxwm.planning.events.planner import EventPlanner
from jaxwm.planning.events.policy import features

LABEL = "jaxwm.events.export.v1"


def save_planner(planner: EventPlanner, path: str | PathLike[str]) -> None:
    """Write an event planner. An existing file is replaced only by a complete one."""
    config = {"producer": "jaxwm", "layout_version": torch_models.LAYOUT_VERSION}
    tensors = {name: torch.from_numpy(np.array(leaf)) for name, leaf in arrays_of(planner).items()}
    own = {"model_config": config | {"chunk": planner.policy.chunk}, "model": tensors}
    write_export(planner.metadata | own | {"checkpoint_format": LABEL}, Path(path))


def load_planner(path: str | PathLike[str]) -> EventPlanner:
    """Read what `save_planner` wrote.

    Raises:
        InputError: if the file is missing, damaged or of another kind.
    """
    return read_export(Path(path), _from_payload)


def _from_payload(payload: Json) -> EventPlanner:
    if not isinstance(payload, dict) or payload.get("checkpoint_format") != LABEL:
        raise InputError(f"not an event planner, whose checkpoint_format is {LABEL!r}")
    config = torch_models.own_config(payload)
    try:
        arrays = {name: tensor.numpy() for name, tensor in payload["model"].items()}
        tree = unflatten_dict(arrays, sep=".")
        tree["policy"]["chunk"] = int(config["chunk"])
        tree["model"].setdefault("params", {})
        planner: EventPlanner = _built(EventPlanner, tree)
        _try_out(planner)
        sound = all(np.isfinite(array).all() for array in arrays.values())
    except Exception:  # each way in which the tensors can be wrong has an exception of its own
        sound = False
    if not sound:
        raise InputError("its tensors are not those of an event planner")
    others = {key: payload[key] for key in payload if key not in ("checkpoint_format", "model")}
    return dataclasses.replace(planner, metadata=others)


def _built(kind: type, tree: PyTree) -> PyTree:
    """Nested dicts as the records that `kind`'s annotations name."""
    if not (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")):
        return tree
    types = get_type_hints(kind)
    return kind(**{name: _built(types[name], value) for name, value in tree.items()})


def _try_out(planner: EventPlanner) -> None:
    """Raise unless the parts fit each other. Nothing is compiled."""
    layout, states = planner.layout, np.zeros((1, planner.sizes[0]), np.float32)
    planner.describe()
    situation, place = Situation.of(layout.things, states[0]), layout.hand.place(states)
    seen = features(layout, states, 0, place, layout.headings(states, 0), np.zeros(1))
    jax.eval_shape(planner.policy.actions, seen, np.zeros((1, planner.policy.noise_size)))
    jax.eval_shape(planner.model.step, situation, 0, place[0])
