"""SOAP (Vyas et al., arXiv 2409.11321): AdamW in the eigenbases of Shampoo's two factors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax


class Sides(NamedTuple):
    """One square matrix for the rows of a weight and one for its columns."""

    left: jax.Array  # [in, in]
    right: jax.Array  # [out, out]


class SoapState(NamedTuple):
    step: jax.Array
    # One entry per parameter leaf. The moments of a matrix are held in its rotated basis;
    # any other leaf has no factors and no bases, and gets plain Adam.
    mean: list[jax.Array]
    square: list[jax.Array]
    factors: list[Sides | None]
    bases: list[Sides | None]


def scale_by_soap(
    b1: float = 0.95,
    b2: float = 0.99,
    eps: float = 1e-8,
    factor_every: int = 4,
    refresh_every: int = 40,
    limit: float | None = None,
) -> optax.GradientTransformation:
    """For a gradient G, return `QL @ adam(QL.T @ G @ QR) @ QR.T`.

    QL and QR are the eigenvectors of running averages of `G @ G.T` and `G.T @ G`. The averages
    take in every `factor_every`-th gradient, and the eigenvectors are recomputed every
    `refresh_every` steps (a multiple of it) and more often before that.

    A `limit` bounds each entry of Adam's step. The first eigenbases of a narrow layer come from too
    few gradients, and a direction that seemed still can then get a step that is far too long.
    """

    def init(params: Any) -> SoapState:
        leaves = jax.tree.leaves(params)
        zeros = [jnp.zeros_like(leaf) for leaf in leaves]
        bases = [Sides(*map(jnp.eye, leaf.shape)) if leaf.ndim == 2 else None for leaf in leaves]
        factors = jax.tree.map(jnp.zeros_like, bases)
        return SoapState(jnp.zeros((), jnp.int32), zeros, zeros, factors, bases)

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, SoapState]:
        gradients, structure = jax.tree.flatten(updates)
        count = state.step + 1
        rotated = list(map(_rotate, gradients, state.bases))
        mean = optax.tree.update_moment(rotated, state.mean, b1, 1)
        square = optax.tree.update_moment(rotated, state.square, b2, 2)
        steps = [
            m / (1 - b1**count) / (jnp.sqrt(v / (1 - b2**count)) + eps)
            for m, v in zip(mean, square, strict=True)
        ]
        steps = steps if limit is None else [step.clip(-limit, limit) for step in steps]
        steps = list(map(_rotate, steps, map(_inverse, state.bases)))

        def accumulate() -> list[Sides | None]:
            fresh = [Sides(g @ g.T, g.T @ g) if g.ndim == 2 else None for g in gradients]
            return optax.tree.update_moment(fresh, state.factors, b2**factor_every, 1)

        factors = jax.lax.cond(count % factor_every == 0, accumulate, lambda: state.factors)
        state = SoapState(count, mean, square, factors, state.bases)
        early = count <= refresh_every
        due = count % jnp.where(early, 2 * factor_every, refresh_every) == 0
        state = jax.lax.cond(due, lambda: _refresh(state, early), lambda: state)
        return jax.tree.unflatten(structure, steps), state

    return optax.GradientTransformation(init, update)


def soap(
    learning_rate: optax.ScalarOrSchedule, weight_decay: float = 0.0, **settings: Any
) -> optax.GradientTransformation:
    """`optax.adamw` with `scale_by_soap(**settings)` in place of Adam's scaling."""
    return optax.chain(
        scale_by_soap(**settings),
        optax.add_decayed_weights(weight_decay),
        optax.scale_by_learning_rate(learning_rate),
    )


def _rotate(matrix: jax.Array, basis: Sides | None) -> jax.Array:
    if basis is None:
        return matrix
    # The barrier keeps the transpose out of the product, where it would miss the fast CPU kernel.
    return jax.lax.optimization_barrier(basis.left.T) @ matrix @ basis.right


def _inverse(basis: Sides | None) -> Sides | None:
    return None if basis is None else Sides(basis.left.T, basis.right.T)


def _refresh(state: SoapState, early: jax.Array) -> SoapState:
    """Move to new eigenbases, carrying both moments along."""
    mean, square, bases = list(state.mean), list(state.square), list(state.bases)
    for index, (factors, old) in enumerate(zip(state.factors, state.bases, strict=True)):
        if factors is None or old is None:
            continue
        (left_values, left), (right_values, right) = map(jnp.linalg.eigh, factors)
        bases[index], overlap = Sides(left, right), Sides(old.left.T @ left, old.right.T @ right)
        mean[index] = _rotate(mean[index], overlap)
        # Variances add with squared weights, so the eigenvectors' order and signs are harmless.
        carried = _rotate(square[index], jax.tree.map(jnp.square, overlap))
        # The first bases are poor, and carrying from them would spread the largest variances over
        # every direction for hundreds of steps. The factors' own estimate has no such memory.
        estimate = jnp.outer(_shares(left_values), _shares(right_values)) * square[index].sum()
        square[index] = jnp.where(early, estimate, carried)
    return state._replace(mean=mean, square=square, bases=bases)


def _shares(eigenvalues: jax.Array) -> jax.Array:
    sizes = jnp.abs(eigenvalues) + 1e-30  # rounding can leave them negative, or all zero
    return sizes / sizes.sum()
