"""How scored data stands to a model's training data: rows that it saw, and values it never did."""

import numpy as np

from jaxwm.arrays import Json
from jaxwm.data.schema import Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.evaluation.quantities import column_names
from jaxwm.models.base import WorldModel
from jaxwm.models.provenance import provenance_of

_MARGIN = 0.05  # of the training range; new data from the same source strays that far
_FEWEST_ROWS, _SMALLEST_SHARE = 3, 0.01


def overlap(model: WorldModel, episodes: Trajectories) -> Json:
    """What the model was trained on; the counts are None if its file does not say."""
    origin = provenance_of(model)
    trained = selected = None
    if origin.selected_on is not None:
        trained = int(origin.trained_on_each(episodes).sum())
        selected = sum(episode in origin.selected_on for episode in episodes.fingerprints)
    counts = {"trained_on_episodes": trained, "selected_on_episodes": selected}
    return {"dataset": origin.name, "source": origin.source} | counts


def outside_training_range(
    model: WorldModel, episodes: Trajectories, schema: Schema, training: Trajectories | None = None
) -> list[Json] | None:
    """The columns of `episodes` that leave the range which the model was trained on, worst first.

    `training` stands in where the model does not record its range. Without either, it gives None.
    """
    ranges = np.array(provenance_of(model).ranges)
    if ranges.shape != (2, sum(schema.sizes)):
        if training is None:
            return None
        ranges = np.hstack([training.state_range, training.action_range]).astype(float)
    for four in map(list, schema.geometry.quaternions):  # whose signs mean nothing
        ranges[:, four] = np.abs(ranges[:, four]).max(axis=0) * [[-1], [1]]
    # Only rounding may move a column that was constant.
    spans = np.ptp(ranges, axis=0)
    slack = np.where(spans > 0, _MARGIN * spans, np.spacing(np.float32(abs(ranges[1]))))
    slack[[column for four in schema.geometry.quaternions for column in four]] = _MARGIN
    reached = np.hstack([episodes.state_range, episodes.action_range])
    states, actions = column_names(schema)
    values, found = [*episodes.states.T, *episodes.actions.T], []
    for at in np.flatnonzero((reached[0] < ranges[0] - slack) | (reached[1] > ranges[1] + slack)):
        (low, high), column = ranges[:, at], values[at]
        rows = int(((column < low - slack[at]) | (column > high + slack[at])).sum())
        if rows >= max(_FEWEST_ROWS, _SMALLEST_SHARE * len(column)):
            found.append(
                {
                    "name": (*states, *actions)[at],
                    "share": rows / len(column),
                    "trained": [float(low), float(high)],
                    "reached": reached[:, at].tolist(),
                }
            )
    return sorted(found, key=lambda column: -column["share"])
