"""Compiling ahead, for a server in which no request should wait for a kernel."""

from collections import defaultdict
from collections.abc import Iterable

from mixgemm.arrays import CPU, dtype_name, view_of
from mixgemm.catalog.kernels import Kernel
from mixgemm.dispatch import describe_gpu
from mixgemm.dispatch.expert_choice import expert_chooser
from mixgemm.dispatch.problem import input_name, packed_problem
from mixgemm.gpu.expert_plans import device_of, layer_of
from mixgemm.gpu.kernels import kernels_of, load_all
from mixgemm.weights.experts import QuantizedExperts
from mixgemm.weights.weight import QuantizedWeight, storage_of

Mixture = tuple[QuantizedExperts, QuantizedExperts, int]  # gate and up, down, and top k


def load_kernels(
    weights: Iterable[QuantizedWeight | QuantizedExperts | Mixture],
    dtype: object,
    quantize_input: str | None = None,
    batch_invariant: bool = False,
) -> None:
    """Loads every kernel that can be chosen for these layers and an x of type `dtype`: by `linear`
    for a weight, by `grouped_linear` for a stack, and by `moe` for a Mixture."""
    input, wanted = (
        input_name(dtype_name(dtype), quantize_input),
        defaultdict[int, set[Kernel]](set),
    )
    layouts = set()
    for item in weights:
        if isinstance(item, QuantizedWeight):
            storage, layout = storage_of(item)
            layouts.add((layout, view_of(storage).device))
            continue
        stacks, top_k = (item[:2], item[2]) if isinstance(item, tuple) else ((item,), 1)
        if (device := device_of(stacks[0])) != CPU:
            chooser = expert_chooser(*layer_of(stacks, input, top_k, batch_invariant))
            wanted[device] |= chooser.all_kernels()
    for layout, device in layouts:
        if device != CPU:
            layer = packed_problem(0, layout, input)._replace(batch_invariant=batch_invariant)
            wanted[device] |= kernels_of(layer, describe_gpu(device))
    for device, kernels in wanted.items():
        load_all(kernels, describe_gpu(device), device)
