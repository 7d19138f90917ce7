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
    count: jax.Array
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
) -> optax.GradientTransformation:
    """For a gradient G, return `QL @ adam(QL.T @ G @ QR) @ QR.T`.

    QL and QR are the eigenvectors of running averages of `G @ G.T` and `G.T @ G`. The averages
    take in every `factor_every`-th gradient, and the eigenvectors are recomputed every
    `refresh_every` steps (a multiple of it) and more often before that.
    """

    def init(params: Any) -> SoapState:
        leaves = jax.tree.leaves(params)
        zeros = [jnp.zeros_like(leaf) for leaf in leaves]
        bases = [Sides(*map(jnp.eye, leaf.shape)) if leaf.ndim == 2 else None for leaf in leaves]
        factors = jax.tree.map(jnp.zeros_like, bases)
        return SoapState(jnp.zeros((), jnp.int32), zeros, zeros, factors, bases)

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, SoapState]:
        gradients, structure = jax.tree.flatten(updates)
        count = state.count + 1
        rotated = list(map(_rotate, gradients, state.bases))
        mean = optax.tree.update_moment(rotated, state.mean, b1, 1)
        square = optax.tree.update_moment(rotated, state.square, b2, 2)
        steps = [
            _rotate(m / (1 - b1**count) / (jnp.sqrt(v / (1 - b2**count)) + eps), _inverse(basis))
            for m, v, basis in zip(mean, square, state.bases, strict=True)
        ]

        def accumulate() -> list[Sides | None]:
            fresh = [Sides(g @ g.T, g.T @ g) if g.ndim == 2 else None for g in gradients]
            return optax.tree.update_moment(fresh, state.factors, b2**factor_every, 1)

        factors = jax.lax.cond(count % factor_every == 0, accumulate, lambda: state.factors)
        state = SoapState(count, mean, square, factors, state.bases)
        due = count % jnp.where(count < refresh_every, 2 * factor_every, refresh_every) == 0
        return structure.unflatten(steps), jax.lax.cond(due, _refresh, lambda same: same, state)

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


def _refresh(state: SoapState) -> SoapState:
    """Move to new eigenbases, carrying both moments along."""
    bases = jax.tree.map(lambda factor: jnp.linalg.eigh(factor)[1], state.factors)
    overlaps = jax.tree.map(lambda old, new: old.T @ new, state.bases, bases)
    # Variances add with squared weights, so the order and signs of the eigenvectors are harmless.
    square = list(map(_rotate, state.square, jax.tree.map(jnp.square, overlaps)))
    return state._replace(mean=list(map(_rotate, state.mean, overlaps)), square=square, bases=bases)
