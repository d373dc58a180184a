"""`linear`: the product of activations and a quantized weight."""

from collections.abc import Hashable
from typing import Any

from mixgemm.arrays import Array
from mixgemm.arrays.quantized_activations import QuantizedActivations
from mixgemm.cpu import product as cpu_product
from mixgemm.dispatch import Gpu, Problem, Tile, legal_tiles
from mixgemm.dispatch.call import check_call
from mixgemm.gpu import product as gpu_product
from mixgemm.gpu.launchers import FINGERPRINTS, LAUNCHERS, remember
from mixgemm.weights.weight import QuantizedWeight


def linear(
    x: Array | QuantizedActivations,
    qw: QuantizedWeight,
    bias: Array | None = None,
    *,
    activation: str | None = None,
    gated: bool = False,
    residual: Array | None = None,
    out_dtype: Any = None,
    quantize_input: str | None = None,
    batch_invariant: bool = False,
    tile: Tile | str | None = None,
    out: Array | None = None,
    stream: object = None,
) -> Array:
    """`x @ W.T + bias` for x [..., K], where the weight lives, as an array of x's kind and type.

    After the bias come the `activation` ("silu", "gelu" or "gelu_tanh"), the gate (the first half
    of N is activated and multiplies the second) and the `residual`, all in float32.
    `quantize_input` ("int8_row" or "int8_block128") takes the integer path, as does an `x` from
    `quantize_activations`. `batch_invariant` gives a row the same bits in any batch. `out` may
    alias only `residual`. Work goes to `stream`, or else to the current stream of x's framework.
    """
    # A call of the same form as an earlier one needs no checks and no choices.
    try:
        form: Hashable = (
            qw._form,
            FINGERPRINTS[type(x)](x),
            None if bias is None else FINGERPRINTS[type(bias)](bias),
            None if residual is None else FINGERPRINTS[type(residual)](residual),
            None if out is None else FINGERPRINTS[type(out)](out),
            activation,
            gated,
            out_dtype,
            quantize_input,
            batch_invariant,
            tile,
        )
        launcher = LAUNCHERS.get(form)
    except (AttributeError, KeyError, RuntimeError, TypeError):
        form = launcher = None
    if launcher is not None:
        result = launcher(x, qw._pointer, bias, residual, out, stream)
        if result is not None:
            return result

    call = check_call(
        x,
        qw,
        bias,
        activation=activation,
        gated=gated,
        residual=residual,
        out_dtype=out_dtype,
        quantize_input=quantize_input,
        batch_invariant=batch_invariant,
        tile=tile,
        out=out,
        stream=stream,
    )
    if qw.device == "cpu":
        return cpu_product.run(call)
    result, launcher = gpu_product.run(call)
    if launcher is not None:
        remember(form, launcher, call)
    return result


def tiles(x: Array | QuantizedActivations, qw: QuantizedWeight, **options: Any) -> list[Tile]:
    """Exactly the tiles that `linear(x, qw, **options)` accepts. The CPU backend has none."""
    call = check_call(x, qw, **options)
    return [] if qw.device == "cpu" else list(legal_tiles(*gpu_product.problem_of(call)))


def problem_of(
    x: Array | QuantizedActivations, qw: QuantizedWeight, **options: Any
) -> tuple[Problem, Gpu]:
    """What dispatch is asked for `linear(x, qw, **options)`, given a GPU weight."""
    return gpu_product.problem_of(check_call(x, qw, **options))
