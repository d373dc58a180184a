"""A kernel's CUDA source. The build and the compiler at run time get the same text."""

from collections.abc import Sequence

from mixgemm.catalog.kernels import Kernel

# Without contraction, each multiply-add is fused only where the source says so. The bits of a
# result then do not depend on which compiler made the kernel.
OPTIONS = ("--std=c++20", "--fmad=false")

_HEADERS = {"decode": "decode.cuh", "dp4a": "decode.cuh", "mma": "mma.cuh", "wgmma": "wgmma.cuh"}
_SCHEDULERS = {
    "dense": "DenseScheduler",
    "sorted": "SortedScheduler<{input}>",
    "unsorted": "UnsortedScheduler<{tokens}>",
    "summing": "SummingScheduler",
}

_KERNEL = """
using {name}_config = GemmConfig<{spec}, Format<{code}, {scales}>, {input}, {scheduler}>;
using {name}_kernel = {kernel}Kernel<{name}_config>;
extern "C" __global__ void __maxnreg__({name}_kernel::kRegisters)
    {name}(const __grid_constant__ {name}_kernel::Params params) {{
  {name}_kernel::run(params);
}}
"""


def source_of(kernels: Sequence[Kernel]) -> str:
    """A translation unit in which each kernel is a C function of its own name."""
    headers = {"format/input.cuh"}
    for spec, format, _, scheduler in kernels:
        main = "summing_decode.cuh" if scheduler == "summing" else _HEADERS[spec.family]
        headers |= {f"kernel/{main}", f"threadblock/{scheduler}_scheduler.cuh"}
        headers |= {f"format/{part.header}" for part in format}
    includes = "".join(f'#include "{header}"\n' for header in sorted(headers))
    return f"{includes}\nusing namespace mixgemm;\n{''.join(map(_definition, kernels))}"


def _definition(kernel: Kernel) -> str:
    spec, (code, scales), input, scheduler = kernel
    family = spec.family.capitalize()
    block, warp = (f"{{{m}, {n}, {k}}}" for m, n, k in (spec.threadblock, spec.warp))
    limits = f"{spec.stages}, {spec.max_warps}, {spec.registers}"
    return _KERNEL.format(
        name=kernel.name,
        kernel="SummingDecode" if scheduler == "summing" else family,
        scheduler=_SCHEDULERS[scheduler].format(input=input.cxx, tokens=spec.warp[0]),
        spec=f"Spec{{Family::k{family}, {block}, {warp}, {limits}}}",
        code=code.cxx,
        scales=scales.cxx,
        input=input.cxx,
    )
