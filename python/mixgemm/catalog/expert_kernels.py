"""The kernels of grouped products. None is prebuilt."""

from functools import cache

from mixgemm.catalog.formats import FORMATS, Format
from mixgemm.catalog.inputs import INPUTS, Input
from mixgemm.catalog.kernels import Kernel, kernels_for
from mixgemm.catalog.tiles import TABLE, Spec, specs

# The schedulers, as `Routing` in csrc/core/grouping.h describes them.
SORTED, UNSORTED, SUMMING = "sorted", "unsorted", "summing"

# A grouped wgmma kernel holds several widths, which takes more registers, and persists at any.
_WGMMA_TABLE = TABLE.with_name("expert_tiles.csv")


@cache
def expert_kernels_for(format: Format, input: Input, scheduler: str) -> tuple[Kernel, ...]:
    kernels = () if input.fused else kernels_for(format, input, _specs(scheduler))
    return tuple(kernel._replace(scheduler=scheduler) for kernel in kernels)


@cache
def all_expert_kernels() -> dict[str, Kernel]:
    return {
        kernel.name: kernel
        for format in FORMATS.values()
        for input in INPUTS.values()
        for scheduler in (SORTED, UNSORTED, SUMMING)
        for kernel in expert_kernels_for(format, input, scheduler)
    }


def token_widths(spec: Spec) -> tuple[int, ...]:
    """Of a kernel's main loops, from the widest, as `narrower_width` in wgmma_params.h gives them.
    The narrowest is repeated to make four."""
    tokens = spec.threadblock[0]
    if spec.family != "wgmma":
        return (tokens,) * 4
    widths = (tokens, tokens - 16, tokens - 32, min(tokens - 48, -(-tokens // 48) * 16))
    return tuple(max(width, 16) for width in widths)


def _specs(scheduler: str) -> tuple[Spec, ...]:
    """The tile of two tokens is left out: an expert's rows are not known when it is chosen."""
    decode = [spec for spec in specs() if spec.family == "decode" and spec.warp[0] >= 8]
    if scheduler == SORTED:
        return *decode, *(spec for spec in specs() if spec.family == "mma"), *specs(_WGMMA_TABLE)
    return tuple(spec for spec in decode if scheduler == UNSORTED or spec.warp[0] == 8)
