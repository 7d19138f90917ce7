"""The Diffusion Forcing transformer. Its sizes are `Architecture`."""

from dataclasses import replace

from jaxwm.arrays import Json
from jaxwm.families.diffusion.learner import diffusion_learner
from jaxwm.families.diffusion.model import DiffusionModel
from jaxwm.families.diffusion.network import Architecture
from jaxwm.models.storage import ExportFormat
from jaxwm.training.families import Family
from jaxwm.training.recipes import LARGER_QUICK, ROLLOUT, Phase


def _config(model: DiffusionModel) -> Json:
    environments = model.environments
    columns = {name: environments.columns(i).tolist() for i, name in enumerate(environments.names)}
    return {
        "state_dim": len(model.conditioning.gain),
        "action_dim": model.sizes[1],
        "feature_dim": len(model.conditioning.shift),
        "environment_columns": columns,
    }


_ROLLOUT = replace(
    ROLLOUT,
    phases=(
        Phase(2, 768, 1.5e-2, updates=2000),
        Phase(12, 192, 8e-3, updates=15000, hard_share=0.5, validations=2),
        Phase(40, 96, 1e-3, updates=1500, hard_share=0.5),
    ),
    weight_decay=0.03,
)
_PREFIXES = tuple((f"params.{part}.", f"{part}.") for part in ("transformer", "denoiser"))
_EXPORT = ExportFormat("ogbench.heterogeneous_df.export.v2", DiffusionModel, _PREFIXES, _config)
_RECIPES = {"rollout": _ROLLOUT, "quick": LARGER_QUICK}
FAMILY = Family(DiffusionModel, diffusion_learner, Architecture(), _RECIPES, (_EXPORT,))
