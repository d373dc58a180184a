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


def token_step(spec: Spec) -> int:
    """A tile that is not full is multiplied in a whole number of these, as wgmma_params.h says."""
    tokens = spec.threadblock[0]
    return -(-tokens // 64) * 16 if spec.family == "wgmma" else tokens


def _specs(scheduler: str) -> tuple[Spec, ...]:
    if scheduler == SORTED:
        return *(spec for spec in specs() if spec.family in ("decode", "mma")), *specs(_WGMMA_TABLE)
    decode = (spec for spec in specs() if spec.family == "decode")
    return tuple(spec for spec in decode if scheduler == UNSORTED or spec.warp[0] == 8)
