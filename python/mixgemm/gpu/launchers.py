"""Planned products, remembered by the form of their call, so that a repeat costs microseconds."""

from collections.abc import Callable, Hashable
from typing import Any

from mixgemm.arrays import Array, View, view_of
from mixgemm.arrays.quantized_activations import QuantizedActivations, storage_of
from mixgemm.dispatch import tuned
from mixgemm.dispatch.call import Call

# Takes x, the weight's address, bias, residual, out and stream. Gives the result, or None without
# launching if the plan is stale, or out lies so near an input that the full checks must decide.
Launcher = Callable[..., Array | None]

LAUNCHERS: dict[Hashable, Launcher] = {}
FINGERPRINTS: dict[type, Callable[[Any], Hashable]] = {}  # by the type of an argument

_MAX_LAUNCHERS = 1 << 14

tuned.on_change(LAUNCHERS.clear)


def remember(form: Hashable, launcher: Launcher, call: Call) -> None:
    """`form` is None the first time that a type is met; this teaches it for the next call."""
    for array in _plain(call.x), call.bias, call.residual, call.out:
        if array is not None:
            FINGERPRINTS[type(array)] = call.framework.fingerprint
    if form is not None:
        if len(LAUNCHERS) >= _MAX_LAUNCHERS:
            LAUNCHERS.clear()
        LAUNCHERS[form] = launcher


def make_launcher(call: Call, plan: Any) -> Launcher:
    """Binds a native plan to the framework of a call whose arrays the kernels can address."""
    framework, device = call.framework, call.device
    launch_plan, pointer, mark_written = plan.launch, framework.pointer, framework.mark_written
    allocate = framework.allocator(call.shape, call.dtype, device)
    scratch_bytes = plan.scratch_bytes
    allocate_scratch = framework.scratch_allocator(scratch_bytes, device) if scratch_bytes else None
    current_stream = framework.stream_reader(device)
    is_clear = _alias_test(call)

    def launch(
        x: Array,
        weight: int,
        bias: Array,
        residual: Array,
        out: Array,
        stream: object,
        checked: bool = False,
        x_scales: int = 0,
    ) -> Array | None:
        if stream is not None:
            with framework.on_stream(device, stream):
                return launch(x, weight, bias, residual, out, None, checked, x_scales)
        x_at = pointer(x)
        bias_at = 0 if bias is None else pointer(bias)
        residual_at = 0 if residual is None else pointer(residual)
        if out is None:
            out = allocate()
            out_at = pointer(out)
        else:
            out_at = pointer(out)
            if not (checked or is_clear(out_at, x_at, weight, bias_at, residual_at)):
                return None
            mark_written(out)
        scratch = allocate_scratch and allocate_scratch()
        scratch_at = 0 if scratch is None else pointer(scratch)
        launched = launch_plan(
            weight, x_at, x_scales, bias_at, residual_at, out_at, scratch_at, current_stream()
        )
        return out if launched else None

    def launch_codes(xq: QuantizedActivations, *others: Any, **options: Any) -> Array | None:
        codes, scales = storage_of(xq)
        options["x_scales"] = pointer(scales)
        return launch(codes, *others, **options)

    return launch_codes if isinstance(call.x, QuantizedActivations) else launch


def _alias_test(call: Call) -> Callable[[int, int, int, int, int], bool]:
    """Tells from their addresses alone that out is apart from the inputs, or is the residual."""
    if call.out is None:
        return lambda *addresses: True
    out = view_of(call.out)
    out_start, out_end = out.span()

    def near(view: View | None) -> range:
        """The distances from an array's address to out's at which their spans meet."""
        if view is None:
            return range(0)
        start, end = view.span()
        return range(start - out_end + 1, end - out_start)

    bias, residual = (None if a is None else view_of(a) for a in (call.bias, call.residual))
    near_x, near_bias, near_residual = near(view_of(_plain(call.x))), near(bias), near(residual)
    near_weight = near(View.dense(0, (call.weight.nbytes,), "uint8", call.device))
    alike = residual is not None and out.same_elements(residual._replace(pointer=out.pointer))
    return lambda out, x, weight, bias, residual: (
        not (
            out - x in near_x
            or out - weight in near_weight
            or out - bias in near_bias
            or (out - residual in near_residual and not (alike and out == residual))
        )
    )


def _plain(x: Array | QuantizedActivations) -> Array:
    return storage_of(x)[0] if isinstance(x, QuantizedActivations) else x


def _fingerprint_codes(xq: QuantizedActivations) -> Hashable:
    codes = storage_of(xq)[0]
    return FINGERPRINTS[type(codes)](codes), xq.shape, xq.dtype, xq.block_size


FINGERPRINTS[QuantizedActivations] = _fingerprint_codes
