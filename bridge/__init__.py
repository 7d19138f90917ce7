"""World models as PyTorch files: write them, and read them into JAX or into torch.

Each function imports what it needs when called, so `load_torch` works without JAX installed.
"""

from __future__ import annotations

from importlib import resources
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxwm.errors import InputError

if TYPE_CHECKING:
    from bridge.torch_models import DynamicsModel
    from jaxwm.models.base import WorldModel
    from jaxwm.planning.proposal import Proposal

__all__ = [
    "from_payload",
    "load",
    "load_proposal",
    "load_torch",
    "pretrained",
    "save",
    "to_payload",
]


def load(path: str | PathLike[str]) -> WorldModel:
    """Read an export as a JAX model of the family that its `checkpoint_format` names."""
    from bridge.archive import read_export

    return read_export(Path(path), from_payload)


def load_torch(path: str | PathLike[str]) -> DynamicsModel:
    """Read an export as a `torch.nn.Module` on the CPU."""
    from bridge.archive import read_export
    from bridge.torch_models import module_from_payload

    return read_export(Path(path), module_from_payload)


def load_proposal(path: str | PathLike[str]) -> Proposal:
    """Read the action proposal that the cube planner moves with."""
    from bridge.archive import read_export
    from bridge.convert import proposal_from_payload

    return read_export(Path(path), proposal_from_payload)


def pretrained(name: str) -> Path:
    """The path of an export that ships with jaxwm, such as "cube-single-mlp"."""
    shipped = {path.stem: path for path in Path(str(resources.files("pretrained"))).glob("*.pt")}
    if name not in shipped:
        raise InputError(f"no pretrained model {name!r}; choose from {', '.join(sorted(shipped))}")
    return shipped[name]


def save(model: WorldModel | Proposal, path: str | PathLike[str]) -> None:
    """Write an export. An existing file is replaced only by a complete one."""
    from bridge.archive import write_export

    write_export(to_payload(model), Path(path))


def to_payload(model: WorldModel | Proposal) -> dict[str, Any]:
    """The dict that `save` hands to `torch.save`."""
    from bridge import convert

    return convert.to_payload(model)


def from_payload(payload: dict[str, Any]) -> WorldModel:
    """The JAX model in a dict that `torch.load` returned."""
    from bridge import convert

    return convert.from_payload(payload)
