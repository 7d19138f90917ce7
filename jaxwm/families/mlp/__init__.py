"""The published MLP. Its sizes are `MlpSizes`."""

from dataclasses import replace

from jaxwm.arrays import Json
from jaxwm.families.mlp.learner import mlp_learner
from jaxwm.families.mlp.model import MlpModel
from jaxwm.models.network import MAX_LAYERS, MlpSizes, layers_of
from jaxwm.models.storage import ExportFormat
from jaxwm.training.families import Family


def _config(model: MlpModel) -> Json:
    hidden = tuple(len(layer["bias"]) for layer in layers_of(model.params)[:-1])
    return {"state_dim": model.sizes[0], "action_dim": model.sizes[1], "hidden_dims": hidden}


_PREFIXES = tuple((f"params.layer{n}.", f"network.{2 * n}.") for n in range(MAX_LAYERS + 1))
ANY_DEPTH = ExportFormat("jaxwm.mlp.export.v1", MlpModel, _PREFIXES, _config)
# Outside readers of this label expect three hidden layers.
PUBLISHED = replace(
    ANY_DEPTH,
    label="ogbench.deterministic_mlp.export.v1",
    fits=lambda model: len(model.params) == 4,
    published=True,
)
FAMILY = Family(MlpModel, mlp_learner, MlpSizes(), exports=(PUBLISHED, ANY_DEPTH))
