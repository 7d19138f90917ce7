"""Which windows each update sees. It depends on the seed and the update's number alone."""

import functools
from collections.abc import Callable

import numpy as np

from jaxwm.training.update import Batches

Sampler = Callable[[int, int], Batches]  # (first update, count) -> their batches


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
        return Batches(np.stack(rows), (real / real.sum(1, keepdims=True)).astype(np.float32))

    return sample


def random_sampler(starts: np.ndarray, batch: int, seed: tuple[int, ...]) -> Sampler:
    """Windows of `starts` [W] drawn independently."""

    def sample(first: int, count: int) -> Batches:
        updates = range(first, first + count)
        rows = [np.random.default_rng((*seed, update)).choice(starts, batch) for update in updates]
        return Batches(np.stack(rows), np.full((count, batch), 1 / batch, np.float32))

    return sample
