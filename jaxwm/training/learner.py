"""What the training needs to know about a model family."""

from collections.abc import Callable
from dataclasses import dataclass

from jaxwm.arrays import PyTree
from jaxwm.models.base import WorldModel
from jaxwm.training.corpus import Rows
from jaxwm.training.recipes import Phase
from jaxwm.training.update import Loss


@dataclass(frozen=True)
class Learner:
    """A family's part in one run.

    Args:
        params: the first parameters.
        data: from `corpus.rows(recipe)`. Its windows will hold the history that the model wants.
        loss: gives each phase's `loss(params, data, draws)`, which returns [B].
        to_model: makes the model from parameters that are on the host.
        cpu_chunk: gives the number of a phase's windows whose gradient fits a core's cache.
        members: if not 0, every parameter has a first axis of this many separate models.
        starts_fitted: whether the first model already predicts, and stays best unless it is beaten.
    """

    params: PyTree
    data: Rows
    loss: Callable[[Phase], Loss]
    to_model: Callable[[PyTree], WorldModel]
    cpu_chunk: Callable[[Phase], int]
    members: int = 0
    starts_fitted: bool = False
