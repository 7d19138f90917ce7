"""Merge logs in which each source writes rows of its own, and leaves the other columns empty."""

import numpy as np

from jaxwm.data.gaps import LONGEST_GAP, open_ends
from jaxwm.data.log import Log, counted, incomplete


def merged(log: Log) -> Log:
    """One row for each reading of the most frequent state, if many rows lack that.

    Another state brings its nearest reading within half a step, and an action the value that is
    in force in the middle of the step.
    """
    times, count = log.times, len(log.ends)
    if times is None or len(partial := incomplete(log.states)) < 0.3 * count:
        return log
    if len(planned := open_ends(log)) > 0.1 * count:
        partial = np.setdiff1d(partial, planned)
    lacking = np.isnan(log.states[partial])
    leader = int(np.argmin(lacking.sum(axis=0)))
    rows = np.delete(np.arange(count), partial[lacking[:, leader]])
    step = np.nanmedian(np.diff(times[rows])) if 2 < len(rows) < 0.7 * count else 0
    if not step > 0:
        return log
    new, episodes = log.take(rows), np.cumsum(log.ends) - log.ends
    for source, target in ((log.states, new.states), (log.actions, new.actions)):
        for column, values in enumerate(source.T):
            known = np.flatnonzero(~np.isnan(values))
            if len(known) == 0:
                continue
            at = np.searchsorted(known, rows)
            options = known[np.clip(at[:, None] + [-1, 0], 0, len(known) - 1)]
            ages = (times[rows, None] - times[options]) / step
            if source is log.states:
                costs = np.where(np.abs(ages) <= 0.5, np.abs(ages), np.inf)
            else:
                costs = np.where((ages >= -0.5) & (ages <= LONGEST_GAP), ages, np.inf)
            costs[episodes[options] != episodes[rows, None]] = np.inf
            best = options[np.arange(len(rows)), np.argmin(costs, axis=1)]
            target[:, column] = np.where(np.isfinite(costs.min(axis=1)), values[best], np.nan)
    text = f"Merged {counted(count, 'partly empty row')} into one for each of the {len(rows):,}"
    return new.noting(f"{text} readings of {log.column_names[leader]}")
