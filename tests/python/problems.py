"""Arrays in awkward places, and float64 answers for the tests of `linear`."""

import math

import ml_dtypes
import numpy as np
import pytest
from random_weights import BF16, FORMATS, float_code_values

import mixgemm as mg
from mixgemm.arrays import NUMPY, DeviceArray, to_numpy, view_of

SMALL_GPU = [pytest.mark.gpu, pytest.mark.emulated]
DEVICES = ["cpu", pytest.param("cuda", marks=SMALL_GPU)]
INPUTS = [None, "int8_row", "int8_block128"]


def gaussian(rng, *shape, dtype=np.float16):
    return rng.standard_normal(shape, np.float32).astype(dtype)


def inputs_for(name):
    return INPUTS[:2] if FORMATS[name].shuffled else INPUTS


def sample_tiles(x, qw, **options):
    """The automatic tile, and an unsplit and a split one of every family."""
    by_kind = {}
    for tile in mg.tiles(x, qw, **options):
        by_kind.setdefault((tile.family, tile.split_k > 1), []).append(tile)
    return [None] + [tiles[len(tiles) // 3] for tiles in by_kind.values()]


def results_by_tile(x, qw, **options):
    return {t: mg.linear(x, qw, tile=t, **options) for t in sample_tiles(x, qw, **options)}


# Each gives the shape of a buffer for an [..., m, k] array, and the array's place in it.
PLACEMENTS = {
    "dense": (lambda m, k: (m + 16, k), lambda b, m, k: b[..., 8 : 8 + m, :]),
    "padded": (lambda m, k: (m + 16, k + 8), lambda b, m, k: b[..., 8 : 8 + m, :k]),
    "misaligned": (lambda m, k: (m, k + 3), lambda b, m, k: b[..., 1 : k + 1]),
    "every_other": (lambda m, k: (m, 2 * k), lambda b, m, k: b[..., ::2]),
    "transposed": (lambda m, k: (k, m), lambda b, m, k: b.swapaxes(-1, -2)),
    "reversed": (lambda m, k: (m, k), lambda b, m, k: b[..., ::-1, ::-1]),
}


class Placed:
    """An array on a device, among NaN bytes."""

    def __init__(self, values, device, placement="dense"):
        buffer_shape, locate = PLACEMENTS[placement]
        *leading, m, k = np.atleast_2d(values).shape
        host = np.empty((*leading, *buffer_shape(m, k)), values.dtype)
        host.view(np.uint8)[...] = 0xFF
        self._locate = lambda buffer: locate(buffer, m, k)[0 if values.ndim == 1 else ...]
        self._locate(host)[...] = values
        self._buffer = host if device == "cpu" else NUMPY.from_numpy(host, 0)
        self.array = view_into(self._buffer, self._locate)

    def surroundings_are_intact(self):
        host = to_numpy(self._buffer).copy()
        self._locate(host)[...] = np.full(host.itemsize, 0xFF, np.uint8).view(host.dtype)[0]
        return bool((host.view(np.uint8) == 0xFF).all())


def view_into(array, slicer):
    """slicer(array), for a dense NumPy array or one of the library's own on the GPU."""
    if isinstance(array, np.ndarray):
        return slicer(array)
    stand_in = np.empty(array.shape, array.view.dtype)
    part = view_of(slicer(stand_in))
    pointer = array.view.pointer + part.pointer - stand_in.ctypes.data
    return DeviceArray(array, part._replace(pointer=pointer, device=array.view.device))


def on_device(values, device):
    return values if device == "cpu" else NUMPY.from_numpy(values, 0)


ACTIVATIONS = {
    None: lambda v: v,
    "silu": lambda v: v * (1 + np.tanh(v / 2)) / 2,
    "gelu": lambda v: v * (1 + np.vectorize(math.erf, "d")(v / math.sqrt(2))) / 2,
    "gelu_tanh": lambda v: v * (1 + np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))) / 2,
}


def quantized(x, quantize_input):
    return mg.quantize_activations(
        x,
        block_size=128 if "block" in quantize_input else None,
        code_type="e4m3" if "fp8" in quantize_input else "int",
    )


def rounded_values(xq):
    """What quantized activations stand for, in float64."""
    codes, k = to_numpy(xq.codes), xq.shape[-1]
    values = codes if xq.code_type == "int" else float_code_values(codes, "e4m3")
    return (
        values * to_numpy(xq.scales).astype(np.float64)[..., np.arange(k) // (xq.block_size or k)]
    )


class Answer:
    """A call's result in float64, and how far each element may be from it."""

    def __init__(
        self, x, w, bias=None, activation=None, gated=False, residual=None, quantize_input=None
    ):
        self.roundoff = 2.0**-8 if x.dtype == BF16 else 2.0**-11
        if quantize_input:
            x = rounded_values(quantized(x, quantize_input))
            if "fp8" in quantize_input:  # FP8 wgmma truncates its sums; the emulator does not.
                self.roundoff = max(self.roundoff, 2.0**-10)
        x, w = x.astype(np.float64), w.astype(np.float64)
        values = x @ w.T + (0 if bias is None else bias.astype(np.float64))
        # Rounding the operands to 16 bits adds errors in quadrature; this is over 8 deviations.
        slack = 6 * self.roundoff * np.sqrt(x**2 @ (w**2 + (w**2).mean(axis=1, keepdims=True)).T)
        slack += 2.0**-20 * abs(values)
        width = len(w) // 2 if gated else len(w)
        self.values = ACTIVATIONS[activation](values[..., :width])
        self.slack = slack[..., :width] * (1.2 if activation else 1)
        if gated:
            up, up_slack = values[..., width:], slack[..., width:]
            self.slack = self.slack * (abs(up) + up_slack) + abs(self.values) * up_slack
            self.values = self.values * up
        if residual is not None:
            self.values = self.values + residual.astype(np.float64)

    def fault(self, result):
        """What is wrong with a result, or None."""
        result = to_numpy(result)
        if result.shape != self.values.shape:
            return f"shape {result.shape}, not {self.values.shape}"
        limits = ml_dtypes.finfo(np.float32 if result.dtype == np.float64 else result.dtype)
        bound = self.slack + float(limits.eps) * abs(self.values) + float(limits.smallest_subnormal)
        wrong = ~(abs(result.astype(np.float64) - self.values) <= bound)
        if not wrong.any():
            return None
        first = tuple(np.argwhere(wrong)[0].tolist())
        return (
            f"{wrong.sum()} of {wrong.size} wrong; "
            f"at {first}, {float(result[first]):.6g} for {self.values[first]:.6g}"
        )

    def check(self, results):
        """Takes one result, or results by their labels."""
        labelled = results if isinstance(results, dict) else {"result": results}
        faults = [f"{label}: {fault}" for label, y in labelled.items() if (fault := self.fault(y))]
        if faults or not labelled:
            pytest.fail("\n".join([f"{len(faults)} of {len(labelled)} failed", *faults[:12]]))

    def relative_error(self, result):
        error = to_numpy(result).astype(np.float64) - self.values
        return np.linalg.norm(error) / np.linalg.norm(self.values)


def same_bits(a, b):
    a, b = to_numpy(a), to_numpy(b)
    return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()
