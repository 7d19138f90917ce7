"""Hold out a kind of episode, to see how a model does on motion that it has not met.

Logs often repeat a few manoeuvres. A validation split then holds the same ones as the training
split, and rewards a model for learning them by heart.
"""

from dataclasses import replace

import numpy as np

from jaxwm.data.dataset import Dataset
from jaxwm.data.geometry import difference
from jaxwm.data.split import stretches_of

_KINDS = 2, 3, 4, 5
_MIN_EPISODES, _MAX_EPISODES = 6, 2000  # more than that are too varied to learn by heart
_SHARES = 0.1, 0.55  # of the rows, that a held-out kind may have
_MIN_GAP = 2.0  # between kinds, against the largest within one


def with_a_kind_held_out(dataset: Dataset) -> Dataset | None:
    """The training split cut in two, or `None` if its episodes are all of a kind."""
    from scipy.cluster.hierarchy import fcluster, linkage

    data = dataset.train
    if not _MIN_EPISODES <= data.episodes <= _MAX_EPISODES or data.episode_steps.min() < 1:
        return None
    paces = np.log([_paces(dataset, episode) for episode in range(data.episodes)])
    tree = linkage(paces, "single")
    # Kinds have a gap between them, where a spread of one kind has only small steps.
    counts = [count for count in _KINDS if tree[1 - count, 2] > _MIN_GAP * tree[-count, 2]]
    if not counts:
        return None
    kinds = fcluster(tree, max(counts), "maxclust")
    groups = [kinds == kind for kind in np.unique(kinds)]
    # No model can foresee motion that is wilder than any it saw, so the wildest kind stays in.
    groups = sorted(groups, key=lambda group: paces[group].mean())[:-1]
    shares = [data.episode_steps[group].sum() / data.transitions for group in groups]
    fitting = [index for index, share in enumerate(shares) if _SHARES[0] <= share <= _SHARES[1]]
    if not fitting:
        return None
    held = np.repeat(groups[max(fitting, key=shares.__getitem__)], np.diff(data.bounds))
    train, val = stretches_of(data, ~held), stretches_of(data, held)
    assert train and val
    return replace(dataset, train=train, val=val)


def _paces(dataset: Dataset, episode: int) -> np.ndarray:
    """[2 S] how far each column moves in 1 step and in 25."""
    states = dataset.train.slice_episodes(episode, episode + 1).states
    lags = np.minimum([1, 25], len(states) - 1)
    changes = (difference(states[lag:], states[:-lag], dataset.schema.geometry) for lag in lags)
    sizes = [
        np.sqrt(np.square(change / dataset.normalizers[0].scale).mean(axis=0)) for change in changes
    ]
    return np.concatenate(sizes) + 1e-5
