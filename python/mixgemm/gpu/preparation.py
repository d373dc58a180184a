"""Compiling ahead, for a server in which no request should wait for a kernel."""

from collections import defaultdict
from collections.abc import Iterable

from mixgemm.arrays import CPU, dtype_name, view_of
from mixgemm.catalog.kernels import Kernel
from mixgemm.dispatch import describe_gpu
from mixgemm.dispatch.problem import input_name, packed_problem
from mixgemm.gpu.kernels import kernels_of, load_all
from mixgemm.weights.weight import QuantizedWeight, storage_of


def load_kernels(
    weights: Iterable[QuantizedWeight],
    dtype: object,
    quantize_input: str | None = None,
    batch_invariant: bool = False,
) -> None:
    """Loads every kernel that `linear` can choose for these weights and an x of type `dtype`."""
    input, wanted = (
        input_name(dtype_name(dtype), quantize_input),
        defaultdict[int, set[Kernel]](set),
    )
    for layout, device in {(lay, view_of(at).device) for at, lay in map(storage_of, weights)}:
        if device != CPU:
            layer = packed_problem(0, layout, input)._replace(batch_invariant=batch_invariant)
            wanted[device] |= kernels_of(layer, describe_gpu(device))
    for device, kernels in wanted.items():
        load_all(kernels, describe_gpu(device), device)
