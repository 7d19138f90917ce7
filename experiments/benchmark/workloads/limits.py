"""The fastest matrix products that either framework reaches on this machine."""

from functools import partial

import numpy as np

from experiments.benchmark.workloads.base import EAGER, JAXWM, Round, Workload


def _products(contender: str, size: int, repeats: int) -> Round:
    """Repeated products with a permutation matrix, which leave the numbers as they are."""
    dtype = contender.split()[1]
    rows = np.random.default_rng(0).random((2 * size, size), np.float32)
    kernel = np.eye(size, dtype=np.float32)[::-1].copy()
    if contender.startswith("PyTorch"):
        import torch

        from experiments.benchmark.baselines.torch_inference import DEVICE

        left, right = (
            torch.from_numpy(x).to(DEVICE, getattr(torch, dtype)) for x in (rows, kernel)
        )
        return lambda: [left @ right for _ in range(repeats)][-1][0].float().cpu()
    import jax
    from jax.sharding import PartitionSpec

    from jaxwm.backend.devices import BATCH_AXIS, compile_sharded, whole_mesh
    from jaxwm.backend.products import product

    def chain(rows: jax.Array, kernel: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, repeats, lambda _, rows: product(rows, kernel), rows)

    mesh, shared_out = whole_mesh(), PartitionSpec(BATCH_AXIS)
    run = compile_sharded(chain, mesh, (shared_out, PartitionSpec()), shared_out)
    usable = len(rows) // mesh.size * mesh.size
    inputs = jax.device_put((rows[:usable], jax.numpy.asarray(kernel, dtype)))
    return lambda: np.asarray(run(*inputs))[0]


GROUPS = (
    tuple(
        Workload(
            f"matrix product: {size:,} wide",
            partial(_products, size=size, repeats=repeats),  # an odd number, so that all agree
            JAXWM + EAGER,
            repeats,
            flops=4 * size**3,
        )
        for size, repeats in ((256, 501), (1024, 11), (4096, 1))
    ),
)
