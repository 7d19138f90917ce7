"""Which windows each update sees. It depends on the seed and the update's number alone."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxwm.arrays import Array
from jaxwm.training.update import Batches

Sampler = Callable[[int, int], Batches]  # (first update, count) -> their batches


class Draws(NamedTuple):
    """The examples of a batch."""

    starts: Array  # the present row of each window
    seeds: Array  # for the noise of a loss; fresh at every visit to a window


def updates_per_epoch(windows: int, batch: int) -> int:
    return -(-windows // batch)


def epoch_sampler(starts: np.ndarray, batch: int, seed: tuple[int, ...]) -> Sampler:
    """Every window of `starts` [W] once per epoch; the short last batch is a full update."""
    per_epoch = updates_per_epoch(len(starts), batch)

    @functools.lru_cache(maxsize=1)
    def shuffled(epoch: int) -> np.ndarray:
        order = np.random.default_rng((*seed, epoch)).permutation(starts)
        return np.resize(order, (per_epoch, batch))

    def sample(first: int, count: int) -> Batches:
        epochs, positions = np.divmod(np.arange(first, first + count), per_epoch)
        rows = [shuffled(epoch)[at] for epoch, at in zip(epochs, positions, strict=True)]
        real = positions[:, None] * batch + np.arange(batch) < len(starts)
        weights = (real / real.sum(1, keepdims=True)).astype(np.float32)
        return Batches(_draws(rows, seed, first), weights)

    return sample


def random_sampler(starts: np.ndarray, batch: int, seed: tuple[int, ...]) -> Sampler:
    """Windows of `starts` [W] drawn independently."""

    def sample(first: int, count: int) -> Batches:
        updates = range(first, first + count)
        rows = [np.random.default_rng((*seed, update)).choice(starts, batch) for update in updates]
        return Batches(_draws(rows, seed, first), np.full((count, batch), 1 / batch, np.float32))

    return sample


def side_by_side(samplers: Sequence[Sampler]) -> Sampler:
    """Examples [K, B, M], with one column from each of M samplers of the same weights."""

    def sample(first: int, count: int) -> Batches:
        examples, weights = zip(*(sampler(first, count) for sampler in samplers), strict=True)
        return Batches(Draws(*map(np.dstack, zip(*examples, strict=True))), weights[0])

    return sample


def _draws(rows: list[np.ndarray], seed: tuple[int, ...], first: int) -> Draws:
    """Seeds count on from a random number, so that none repeats within 2^32 examples."""
    starts, origin = np.stack(rows), np.random.default_rng(seed).integers(2**32)
    counted = origin + first * starts.shape[1] + np.arange(starts.size).reshape(starts.shape)
    return Draws(starts, counted.astype(np.uint32))
