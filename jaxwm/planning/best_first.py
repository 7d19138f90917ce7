"""Best-first search with a closed set, over the trees that `beam_search` also takes.

It suits long plans through few distinct nodes, where a beam would fill with copies of one node.
The queue is on the host, and the children of several nodes come from one compiled call.
"""

import heapq
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxwm.arrays import PyTree
from jaxwm.planning.beam import Expansion

_BATCH = 16  # nodes that are expanded at once


class Path(NamedTuple):
    choices: tuple[int, ...]
    cost: float
    finished: bool  # if not, it leads to the node with the lowest estimate
    estimate: float  # at its end
    model_calls: int


def best_first_search(
    expand: Partial,
    root: PyTree,
    *,
    choices: int,
    limit: int,
    greedy: bool = False,
    grid: float = 1.0,
    key: jax.Array | None = None,
) -> Path:
    """Find a cheap path to a finished node: A*, or with `greedy` the first that turns up.

    Args:
        expand: `(node, choice, key) -> Expansion`, with `finished` and `estimate` set. As a
            `jax.tree_util.Partial` it is compiled once, whatever arrays are bound to it.
        root: a pytree of arrays.
        choices: how many each node has.
        limit: the search stops once it has looked at this many children. It then gives the
            cheapest finished path that it has seen or, failing that, the most promising one.
        greedy: order the nodes by their estimate alone, and not by cost plus estimate.
        grid: nodes whose leaves round to the same multiples of this count as one.
        key: for `expand`.
    """
    key = jax.random.key(0) if key is None else key
    leaves, structure = jax.tree.flatten(root)
    grown = [[np.asarray(leaf)[None] for leaf in leaves]]  # the leaves of each call's children
    weights = np.random.default_rng(0).integers(2**63, size=sum(map(np.size, leaves)))

    def names(nodes: list[np.ndarray]) -> np.ndarray:
        """Leaves [N, ...] -> a 64-bit hash of each node."""
        flat = np.concatenate([leaf.reshape(len(leaf), -1) for leaf in nodes], axis=1)
        return np.asarray(np.rint(flat / grid).astype(np.int64) @ weights)

    # An entry is its rank, its estimate and its cost, its name, and where it is in `grown`.
    queue = [(0.0, math.inf, 0.0, int(names(grown[0])[0]), 0, 0)]
    cheapest, parents = {queue[0][3]: 0.0}, [[(0, 0)]]
    ending, nearest = (math.inf, 0, 0), (math.inf, math.inf, 0, 0)
    looked = calls = 0
    while (
        queue and looked < limit and (ending[0] == math.inf if greedy else queue[0][0] < ending[0])
    ):
        taken: list[tuple[float, int, int]] = []
        while queue and len(taken) < _BATCH:
            _, _, cost, name, call, index = heapq.heappop(queue)
            if cost <= cheapest[name]:
                taken.append((cost, call, index))
        if not taken:
            break
        padded = taken + taken[-1:] * (_BATCH - len(taken))
        stacks = zip(
            *([leaf[index] for leaf in grown[call]] for _, call, index in padded), strict=True
        )
        nodes = jax.tree.unflatten(structure, map(np.stack, stacks))
        count, call = len(taken) * choices, len(grown)
        child = jax.tree.map(
            lambda leaf, count=count: np.asarray(leaf)[:count],
            _children(expand, nodes, key, call, choices),
        )
        grown.append(jax.tree.leaves(child.node))
        parents.append([entry[1:] for entry in taken])
        looked, calls = looked + count, calls + int(child.model_calls.sum())

        costs = np.repeat([entry[0] for entry in taken], choices) + child.cost
        sound = child.valid & np.isfinite(costs + child.estimate)
        for index in np.flatnonzero(sound & child.finished).tolist():
            ending = min(ending, (float(costs[index]), call, index))
        indices = np.flatnonzero(sound & ~child.finished)
        fields = child.estimate[indices], costs[indices], names(grown[-1])[indices], indices
        for estimate, cost, name, index in zip(*(field.tolist() for field in fields), strict=True):
            known = cheapest.get(name)
            if known is None or (cost < known - 1e-3 and not greedy):
                cheapest[name] = cost
                rank = estimate if greedy else cost + estimate
                heapq.heappush(queue, (rank, estimate, cost, name, call, index))
                if estimate <= nearest[0]:
                    nearest = min(nearest, (estimate, cost, call, index))

    finished = ending[0] < math.inf
    (total, call, index), path = ending if finished else nearest[1:], []
    while call:
        path.append(index % choices)
        call, index = parents[call][index // choices]
    return Path(tuple(path[::-1]), float(total), finished, 0.0 if finished else nearest[0], calls)


@jax.jit(static_argnums=4)
def _children(expand: Partial, nodes: PyTree, key: jax.Array, call: int, choices: int) -> Expansion:
    """Nodes with leaves [B, ...] -> leaves [B * choices, ...]."""
    keys = jax.random.split(jax.random.fold_in(key, call), (_BATCH, choices))
    each = jax.vmap(jax.vmap(expand, (None, 0, 0)), (0, None, 0))(nodes, jnp.arange(choices), keys)
    flat: Expansion = jax.tree.map(
        lambda leaf: leaf.reshape(_BATCH * choices, *leaf.shape[2:]), each
    )
    return flat
