"""The device mesh, and how work is compiled and cut up for it."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxwm.backend.compiler import compiler_options

BATCH_AXIS = "batch"
Item = TypeVar("Item")


def whole_mesh() -> Mesh:
    """Every device of every process. All processes have to make the same calls on it."""
    return Mesh(np.array(jax.devices()), (BATCH_AXIS,))


def replicate(tree: Any, mesh: Mesh) -> Any:
    """A copy on each device. Every process gives the same values."""
    sharding = NamedSharding(mesh, PartitionSpec())
    if not mesh.is_multi_process:
        return jax.device_put(tree, sharding)
    return jax.tree.map(
        lambda leaf: jax.make_array_from_process_local_data(sharding, np.asarray(leaf)), tree
    )


def on_cpu(mesh: Mesh) -> bool:
    return bool(mesh.devices.flat[0].platform == "cpu")


def compile_sharded(
    function: Callable[..., Any], mesh: Mesh, in_specs: Any, out_specs: Any, ynn: bool = True
) -> Callable[..., Any]:
    """Run `function` once per device, on that device's share of the arguments.

    Nothing is summed across devices unless `function` asks for it, gradients included.
    """
    sharded = jax.shard_map(
        function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )
    # A process can read only what lies on its own devices.
    gathered = {"out_shardings": NamedSharding(mesh, PartitionSpec())}
    options: dict[str, Any] = gathered if mesh.is_multi_process else {}
    return jax.jit(sharded, compiler_options=compiler_options(ynn), **options)


def one_ahead(launches: Iterable[Item]) -> Iterator[Item]:
    """Start each call before handing over the last, so that devices work while Python does."""
    pending: list[Item] = []
    for launched in launches:
        yield from pending
        pending = [launched]
    yield from pending


def is_writer() -> bool:
    """Whether this is the one process that writes files."""
    return jax.process_index() == 0


def from_writer(arrays: Any, notes: Any) -> tuple[Any, Any]:
    """The writer's tree of `arrays` and its JSON `notes`. The others give the same shapes."""
    text = np.frombuffer(json.dumps(notes).encode(), np.uint8)
    length = multihost_utils.broadcast_one_to_all(np.int32(len(text)))
    arrays, text = multihost_utils.broadcast_one_to_all((arrays, np.resize(text, int(length))))
    return arrays, json.loads(text.astype(np.uint8).tobytes())


def as_the_writer_has(value: Item) -> Item:
    """The writer's JSON `value`, in every process: only the writer can read the run folder."""
    shared: Item = from_writer((), value)[1] if jax.process_count() > 1 else value
    return shared


@contextmanager
def writer_first() -> Iterator[None]:
    """The others wait, and then find the files that the writer has fetched or simulated."""
    if not is_writer():
        in_any_process(False)
    yield
    if is_writer():
        in_any_process(False)


def in_any_process(flag: bool) -> bool:
    """Also a barrier: it returns once every process has called it."""
    return flag if jax.process_count() == 1 else bool(multihost_utils.process_allgather(flag).any())
