"""`linear`: the product of activations and a quantized weight."""

from typing import Any

from mixgemm.arrays import CPU, NUMPY, Array, dlpack, framework_of, native, view_of
from mixgemm.arrays.adoption import adopt, is_foreign
from mixgemm.arrays.quantized_activations import QuantizedActivations
from mixgemm.cpu import product as cpu_product
from mixgemm.dispatch import Gpu, Problem, Tile, legal_tiles
from mixgemm.dispatch.call import check_call
from mixgemm.gpu import product as gpu_product
from mixgemm.gpu.call_cache import FINGERPRINTS, LAUNCHERS, Form, launcher_for_other_rows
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
    `quantize_input` ("int8_row", "int8_block128", "fp8_row" or "fp8_block128") rounds x to 8 bits
    first, as `quantize_activations` does, whose result is also a valid `x`. `batch_invariant` gives
    a row the same bits in any batch. `out` may alias only `residual`.
    Work goes to `stream`, or else to the current stream of x's framework.
    """
    # A call of the same form as an earlier one needs no checks and no choices.
    form: Form | None
    try:
        form = (
            qw._form,
            FINGERPRINTS[type(x)](x),
            None if residual is None else FINGERPRINTS[type(residual)](residual),
            None if out is None else FINGERPRINTS[type(out)](out),
            None if bias is None else FINGERPRINTS[type(bias)](bias),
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
    if launcher is None and form is not None:
        launcher = launcher_for_other_rows(form)
    if launcher is not None:
        result = launcher(x, qw._pointer, bias, residual, out, stream)
        if result is not None:
            return result

    return _checked_linear(
        form,
        qw,
        {"x": x, "bias": bias, "residual": residual},
        activation=activation,
        gated=gated,
        out_dtype=out_dtype,
        quantize_input=quantize_input,
        batch_invariant=batch_invariant,
        tile=tile,
        out=out,
        stream=stream,
    )


def _checked_linear(
    form: Form | None, qw: QuantizedWeight, given: dict[str, Array], **options: Any
) -> Array:
    inputs = {name: adopt(array, name, options["stream"]) for name, array in given.items()}
    if any(inputs[name] is not given[name] for name in given):
        # The copies have a form of their own, and the call is remembered by that one.
        result = linear(qw=qw, **inputs, **options)
        return hand_back(result, given["x"], options) if is_foreign(given["x"]) else result

    call = check_call(qw=qw, **inputs, **options)
    result = cpu_product.run(call) if qw.device == "cpu" else gpu_product.run(call, form)
    if call.out is not None:
        framework_of(call.out).mark_written(call.out)
    return result


def hand_back(result: Array, x: Array, options: dict[str, Any]) -> Array:
    """Waits first, since DLPack cannot tell a producer when its memory is no longer being read."""
    if (device := view_of(result).device) != CPU:
        with NUMPY.on_stream(device, options["stream"]) as stream:
            native().synchronize(device, stream)
    return dlpack.hand_back(result, x) if options["out"] is None else result


def tiles(x: Array | QuantizedActivations, qw: QuantizedWeight, **options: Any) -> list[Tile]:
    """Exactly the tiles that `linear(x, qw, **options)` accepts. The CPU backend has none."""
    options |= {name: adopt(options.get(name), name) for name in ("bias", "residual")}
    call = check_call(adopt(x, "x"), qw, **options)
    return [] if qw.device == "cpu" else list(legal_tiles(*gpu_product.problem_of(call)))


def problem_of(
    x: Array | QuantizedActivations, qw: QuantizedWeight, **options: Any
) -> tuple[Problem, Gpu]:
    """What dispatch is asked for `linear(x, qw, **options)`, given a GPU weight."""
    return gpu_product.problem_of(check_call(x, qw, **options))
