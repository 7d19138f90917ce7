"""The device mesh, and how work is compiled and cut up for it."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

BATCH_AXIS = "batch"
COMPILER_OPTIONS = {
    # XLA stops at 256-bit vectors by default, which doubles the time of elementwise work.
    "xla_cpu_prefer_vector_width": 512,
    # Its kernel library is fast at products, but many times slower at small sums.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}


def local_mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), (BATCH_AXIS,))


def replicate(tree: Any, mesh: Mesh) -> Any:
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec()))


def on_cpu(mesh: Mesh) -> bool:
    return bool(mesh.devices.flat[0].platform == "cpu")


def compile_sharded(
    function: Callable[..., Any], mesh: Mesh, in_specs: Any, out_specs: Any
) -> Callable[..., Any]:
    """Run `function` once per device, on that device's share of the arguments.

    Nothing is summed across devices unless `function` asks for it, gradients included.
    """
    sharded = jax.shard_map(
        function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )
    return jax.jit(sharded, compiler_options=COMPILER_OPTIONS)
