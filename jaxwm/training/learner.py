"""What the training needs to know about a model family."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jaxwm.models.base import WorldModel
from jaxwm.training.corpus import Rows
from jaxwm.training.recipes import Phase
from jaxwm.training.update import Loss


@dataclass(frozen=True)
class Learner:
    params: Any
    data: Rows
    loss: Callable[[Phase], Loss]  # its examples are `Draws`
    to_model: Callable[[Any], WorldModel]  # from parameters that are on the host
    cpu_chunk: Callable[[Phase], int]  # windows whose gradient fits a core's cache
    members: int = 0  # if not 0, every parameter has a first axis of this many separate models
