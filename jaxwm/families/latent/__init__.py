"""A model that infers a hidden state from recent rows. Its sizes are `LatentSizes`."""

from dataclasses import replace

from jaxwm.arrays import Json
from jaxwm.families.latent.learner import LatentSizes, latent_learner
from jaxwm.families.latent.model import LatentModel
from jaxwm.models.storage import ExportFormat
from jaxwm.training.families import Family
from jaxwm.training.recipes import Phase, Recipe


def _config(model: LatentModel) -> Json:
    return {"state_dim": model.sizes[0], "action_dim": model.sizes[1]}


ROLLOUT = Recipe(
    "rollout",
    (Phase(50, 32, 1e-2, updates=3000, validations=4),),
    weight_decay=0.1,
    step_limit=1.0,
    ema_decay=0.95,
    products="float32",
)
QUICK = replace(ROLLOUT, name="quick", phases=(Phase(50, 32, 1e-2, updates=600),))
_PREFIXES = tuple((f"params.{part}.", f"{part}.") for part in ("encoder", "transition"))
EXPORT = ExportFormat("jaxwm.latent.export.v1", LatentModel, _PREFIXES, _config)
FAMILY = Family(
    LatentModel, latent_learner, LatentSizes(), {"rollout": ROLLOUT, "quick": QUICK}, (EXPORT,)
)
