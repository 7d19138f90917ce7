"""The object-centred model. Its sizes are `Widths`."""

from dataclasses import replace

from jaxwm.families.objects.learner import objects_learner
from jaxwm.families.objects.model import ObjectModel, Widths
from jaxwm.models.storage import ExportFormat
from jaxwm.training.families import Family
from jaxwm.training.recipes import LARGER_QUICK, ROLLOUT, Phase

_ROLLOUT = replace(
    ROLLOUT,
    phases=(
        Phase(1, 1024, 1.5e-2, updates=3000),
        Phase(10, 192, 8e-3, updates=11000, hard_share=0.7, validations=2),
        Phase(40, 96, 1e-3, updates=1200, hard_share=0.7),
    ),
    weight_decay=0.03,
    full_length_transitions=500_000,
    simulated_fraction=0.1,
)
_EXPORT = ExportFormat("jaxwm.objects.export.v1", ObjectModel)
_RECIPES = {"rollout": _ROLLOUT, "quick": LARGER_QUICK}
FAMILY = Family(ObjectModel, objects_learner, Widths(), _RECIPES, (_EXPORT,))
