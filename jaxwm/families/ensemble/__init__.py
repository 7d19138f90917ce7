"""Several MLPs, whose disagreement is their uncertainty. Its sizes are `EnsembleSizes`."""

from collections.abc import Mapping

import numpy as np

from jaxwm.arrays import Json
from jaxwm.families.ensemble.learner import EnsembleSizes, ensemble_learner
from jaxwm.families.ensemble.model import Ensemble
from jaxwm.families.mlp import ANY_DEPTH
from jaxwm.models.storage import ExportFormat
from jaxwm.training.families import Family


class _MemberByMember(ExportFormat[Ensemble]):
    """Each member has an MLP's tensors, under `members.N.`."""

    def tensors(self, model: Ensemble) -> dict[str, np.ndarray]:
        return {
            f"members.{index}.{name}": tensor
            for index, member in enumerate(model.members)
            for name, tensor in ANY_DEPTH.tensors(member).items()
        }

    def read(self, tensors: Mapping[str, np.ndarray], config: Json) -> Ensemble:
        members: dict[int, dict[str, np.ndarray]] = {}
        for name, tensor in tensors.items():
            _, index, rest = name.split(".", 2)
            members.setdefault(int(index), {})[rest] = tensor
        return Ensemble.of([ANY_DEPTH.read(members[index], config) for index in sorted(members)])


_EXPORT = _MemberByMember(
    "jaxwm.ensemble.export.v1", Ensemble, config=lambda model: ANY_DEPTH.config(model.members[0])
)
FAMILY = Family(Ensemble, ensemble_learner, EnsembleSizes(), exports=(_EXPORT,))
