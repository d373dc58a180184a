"""Expands rows of a packed weight to floating point."""

import numpy as np

from mixgemm.arrays import (
    CPU,
    Array,
    HostArray,
    View,
    device_name,
    framework_of,
    to_numpy,
    view_of,
)
from mixgemm.arrays.registry import check_writable
from mixgemm.weights import cpu_storage, gpu_storage
from mixgemm.weights.layout import WeightLayout
from mixgemm.weights.plain import SCALE_TYPES

# Host arrays are filled a slab at a time, so that temporaries stay in the CPU's cache, and take
# little of the GPU's memory.
_CPU_SLAB_ELEMENTS = 1 << 18
_GPU_SLAB_ELEMENTS = 1 << 24


def expand(storage: Array, layout: WeightLayout, rows: slice, out: Array | None) -> Array:
    """Fills `out`, or else a new float32 NumPy array, and returns it."""
    if not isinstance(rows, slice) or rows.step not in (None, 1):
        raise ValueError(f"rows={rows!r}: use a slice of consecutive rows")
    wanted, packed = range(layout.n)[rows], view_of(storage)
    if out is None:
        out = np.empty((len(wanted), layout.k), np.float32)
    view = _check_out(out, (len(wanted), layout.k), packed)
    if not wanted:
        return out

    if view.device == CPU:
        _expand_to_host(storage, layout, wanted, to_numpy(out))
    else:
        stream = framework_of(out).current_stream(view.device)
        gpu_storage.native_storage(layout).expand(packed.pointer, wanted.start, view, stream)
    framework_of(out).mark_written(out)
    return out


def _check_out(out: Array, shape: tuple[int, int], packed: View) -> View:
    view = view_of(out, "out", SCALE_TYPES)
    if view.shape != shape:
        raise ValueError(f"out has shape {view.shape}; these rows need {shape}")
    if view.device != packed.device and not isinstance(out, np.ndarray):
        raise ValueError(
            f"out is on {device_name(view.device)} but the weight is on "
            f"{device_name(packed.device)}; move one of them"
        )
    check_writable(out, view)
    if view.overlaps(packed):
        raise ValueError("out overlaps the weight; pass an array of its own")
    return view


def _expand_to_host(storage: Array, layout: WeightLayout, rows: range, out: HostArray) -> None:
    framework, device = framework_of(storage), view_of(storage).device
    step = max(1, (_CPU_SLAB_ELEMENTS if device == CPU else _GPU_SLAB_ELEMENTS) // layout.k)
    for first in range(0, len(rows), step):
        part = out[first : first + step]
        slab = slice(rows[first], rows[first] + len(part))
        if device == CPU:
            with np.errstate(over="ignore"):
                part[...] = cpu_storage.unpack(to_numpy(storage), layout, slab).dequantize()
        else:
            staged = framework.empty(part.shape, part.dtype.name, device)
            part[...] = to_numpy(expand(storage, layout, slab, staged))
