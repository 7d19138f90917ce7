import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh

from jaxwm.backend.devices import BATCH_AXIS
from jaxwm.families.mlp.backprop import unroll
from jaxwm.families.mlp.model import advance
from jaxwm.training.soap import soap
from jaxwm.training.update import Batches, TrainState, make_updates
from tests import toys


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 2e-2)])
def test_the_hand_written_backward_pass_equals_autodiff(dtype, tolerance):
    model = toys.random_mlp(gain=1.0, hidden=(16, 24, 8))
    state, actions = toys.random_inputs(model)

    def plain(params, state):
        states = [state]
        for step in range(actions.shape[1]):
            states.append(advance(params, states[-1], actions[:, step]))
        return jnp.stack(states[1:], 1)

    def gradients(rollout):
        loss = lambda *inputs: jnp.square(rollout(*inputs)).sum()  # noqa: E731
        return jax.tree.leaves(jax.jit(jax.grad(loss, (0, 1)))(model.params, state))

    fast = gradients(lambda params, state: unroll((dtype,) * 4, params, state, actions))
    for ours, expected in zip(fast, gradients(plain), strict=True):
        assert jnp.linalg.norm(ours - expected) < tolerance * jnp.linalg.norm(expected)


@pytest.mark.parametrize(("devices", "chunk"), [(1, 99), (2, 99), (2, 2)])
def test_sharding_and_chunking_leave_the_gradient_alone(devices, chunk):
    """Plain gradient descent, since Adam would hide a gradient that is too large by a factor."""
    traces = []

    def loss(params, data, rows):
        traces.append(rows.shape)
        return (params * data[rows]) ** 2

    mesh = Mesh(np.array(jax.devices()[:devices]), (BATCH_AXIS,))
    descent, params, data = optax.sgd(1.0), jnp.float32(3), np.arange(9, dtype=np.float32) / 9
    updates = make_updates(loss, descent, 0.5, mesh, capacity=4, cpu_chunk=chunk)
    start = TrainState(params, params, descent.init(params))
    batches = Batches(np.tile(np.arange(1, 8), (3, 1)), np.full((3, 7), 1 / 7, np.float32))
    state, log = updates(start, data, jax.tree.map(lambda leaf: leaf[:1], batches))
    gradient = 6 * np.mean(data[1:8] ** 2)
    np.testing.assert_allclose([state.params, state.ema], [3 - gradient, 3 - gradient / 2], 1e-5)
    np.testing.assert_allclose(log.gradient_norm, [gradient], 1e-5)
    assert len(updates(start, data, batches)[1].loss) == 3 and len(traces) == 1


def descend(optimizer, loss, params, steps):
    def step(carry, _):
        changes, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1], carry[0])
        return (optax.apply_updates(carry[0], changes), state), None

    return jax.lax.scan(step, (params, optimizer.init(params)), length=steps)[0][0]


def test_soap_is_adamw_on_vectors_and_before_its_first_rotation():
    params = {"matrix": jnp.arange(6.0).reshape(2, 3), "vector": jnp.arange(3.0)}

    def loss(params):
        return sum(jnp.sin(leaf).sum() for leaf in params.values())

    adamw = optax.adamw(0.1, 0.95, 0.99, weight_decay=0.2)
    early, late = ([descend(o, loss, params, n) for o in (soap(0.1, 0.2), adamw)] for n in (8, 60))
    chex.assert_trees_all_close(*early, atol=1e-4)
    chex.assert_trees_all_close(late[0]["vector"], late[1]["vector"], atol=1e-4)


def test_soap_solves_a_rotated_ill_conditioned_problem_that_slows_adam():
    generator = np.random.default_rng(0)
    rotation = np.linalg.qr(generator.normal(size=(12, 12)))[0]
    inputs, target = np.geomspace(1, 1e-2, 12)[:, None] * rotation, generator.normal(size=(12, 6))

    def loss(weights):
        return jnp.square(inputs @ (weights - target)).sum()

    rate = optax.linear_schedule(0.05, 0, 300)
    with_soap, with_adam = (
        loss(descend(optimizer, loss, jnp.zeros((12, 6)), 300))
        for optimizer in (soap(rate), optax.adam(rate, 0.95, 0.99))
    )
    assert with_soap < with_adam / 1000


def test_a_limit_bounds_soaps_step_in_a_direction_that_seemed_still():
    generator = np.random.default_rng(0)
    gradients = np.float32(generator.normal(size=(12, 6, 1)) * generator.normal(size=(12, 1, 6)))

    def largest(optimizer):
        def step(state, gradient):
            return optimizer.update(gradient, state, 0 * gradient)[::-1]

        steps = jax.lax.scan(step, optimizer.init(gradients[0]), gradients)[1]
        return np.linalg.norm(steps, axis=(1, 2)).max()

    assert largest(soap(1.0, limit=1.0)) <= 6.001 < largest(soap(1.0))
