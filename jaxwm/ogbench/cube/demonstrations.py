"""Find the moves in play data, by hindsight and from the observations alone, and learn them."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import jax
import numpy as np

from jaxwm.data.dataset import Dataset
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError
from jaxwm.models.network import MlpSizes
from jaxwm.models.provenance import training_metadata
from jaxwm.ogbench.cube import scene
from jaxwm.ogbench.cube.moves import CHUNK, HOLDING, Move, features
from jaxwm.planning.proposal import Proposal
from jaxwm.planning.proposal_job import Demonstrations, proposal_job
from jaxwm.progress import Progress
from jaxwm.runs.folder import Export
from jaxwm.runs.train import best_of, run_settings
from jaxwm.training.recipes import Phase, Recipe

PROPOSAL = Recipe(
    "proposal", (Phase(CHUNK, 1024, 5e-3, updates=12000, validations=2),), network=MlpSizes()
)
_LIFT = 0.5  # a carried cube rises at least this far
_APPROACH = 32  # steps before the grasp that belong to the move; earlier, the arm just wanders
_RETREAT = 5  # steps after the release that do
_SETTLED = 0.1  # a cube that is put down, and not dropped, moves less than this afterwards


def train_proposal(
    dataset: Dataset,
    recipe: Recipe = PROPOSAL,
    *,
    seed: int = 0,
    out: Path | None = None,
    export: Export = lambda model, path: None,
    progress: Progress = Progress(),
) -> Proposal:
    job = proposal_job(demonstrations(dataset.train), demonstrations(dataset.val), recipe, seed)
    settings = run_settings("proposal", [dataset], recipe, seed)
    metadata = training_metadata([dataset], recipe.name, seed)
    proposal: Proposal = best_of(job, settings, metadata, out, export, progress)
    return proposal


def demonstrations(data: Trajectories) -> Demonstrations:
    """Each row of a clean move, labelled with the cube and with where that came to rest."""
    labels = [
        (row, cube, first + rest)
        for first, stop in pairwise(data.bounds)
        for begin, end, cube, rest in find_moves(data.states[first:stop])
        for row in range(first + begin, first + end)
    ]
    if not labels:
        raise InputError("the data holds no complete pick and place to learn from")
    rows, cubes, rests = np.transpose(labels)
    resting = scene.cubes(data.states[rests])[np.arange(len(rests)), cubes]

    def labelled(state: jax.Array, cube: jax.Array, resting: jax.Array) -> jax.Array:
        return features(state, Move(cube, resting[:3], scene.quarter_heading(resting)))

    seen = jax.jit(jax.vmap(labelled))(data.states[rows], cubes, resting)
    return Demonstrations(np.asarray(seen), data.actions[rows[:, None] + np.arange(CHUNK)])


def find_moves(states: np.ndarray) -> Iterator[tuple[int, int, int, int]]:
    """One episode [T, S] -> each move's first row, its end, its cube, and a row of that at rest."""
    cubes, places = scene.cubes(states), scene.positions(states)
    near = np.linalg.norm(places - states[:, None, scene.EFFECTOR], axis=2) < HOLDING
    edges = np.diff(near.T.astype(int), prepend=0, append=0)
    spans = zip(*np.nonzero(edges == 1)[::-1], np.nonzero(edges == -1)[1], strict=True)
    free_from = 0
    for grasp, cube, release in sorted(spans):
        rest = release + _RETREAT + CHUNK
        if (
            rest >= len(states)
            or places[grasp:release, cube, 2].max() < places[grasp, cube, 2] + _LIFT
        ):
            continue
        begin, free_from = max(free_from, grasp - _APPROACH), release + _RETREAT
        settled = np.linalg.norm(places[rest, cube] - places[release - 1, cube]) < _SETTLED
        if settled and not scene.is_tipped(cubes[[grasp, rest], cube]).any():
            yield begin, free_from, cube, rest
