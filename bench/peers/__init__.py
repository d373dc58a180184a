"""The libraries that mixgemm is compared with, and the floor that none of them can pass.

This file says which peers take part where, by the names of their functions in grid.py, formats.py
and experts.py. The unquantized layer, "cublas" or "grouped_mm", always does.
"""

_HUMMING = ("humming", "humming_pdl")
_GRID = {
    "w4a16": ("cublas", "marlin", "machete", "tinygemm", *_HUMMING),
    "w8a16": ("cublas", "marlin", "machete", *_HUMMING),
    "w8a8": ("cublas", "cutlass_int8", *_HUMMING),
    "w4a8": ("cublas", "marlin", *_HUMMING),
}
FORMAT_PEERS = {
    "int2": _HUMMING,
    "int3": _HUMMING,
    "int4_g32_zeros": ("marlin", "tinygemm", *_HUMMING),
    "fp8": ("marlin", *_HUMMING),
    "mxfp4": ("marlin", *_HUMMING),
    "nvfp4": ("marlin", *_HUMMING),
    "fp8_a8": ("cutlass", "scaled_mm", *_HUMMING),
    "fp8_block_a8": ("deep_gemm", "cutlass", "scaled_mm", *_HUMMING),
    "int4_a8": ("cutlass_w4a8", *_HUMMING),
    "mxfp4_a8": _HUMMING,
}
_EXPERTS = {
    "int4": ("marlin",),
    "mxfp4": ("triton_kernels", "marlin"),
    "fp8_block": ("marlin",),
    "fp8_block_a8": ("deep_gemm", "triton", "triton_h200_tiles"),
    "mxfp4_a8": (),
}
_FEWEST_EXPERT_TOKENS = {"deep_gemm": 128, "humming_grouped": 512}
_LAYERS_WITH_H200_TILES = ("qwen3-30b", "deepseek-v3/8")


def peers_of(format: str, m: int) -> list[str]:
    """tinygemm's time grows with every token."""
    return [name for name in _GRID[format] if name != "tinygemm" or m <= 32]


def format_peers_of(format: str, m: int) -> list[str]:
    names = "cublas", *FORMAT_PEERS.get(format, ())
    return [name for name in names if name != "tinygemm" or m <= 16]


def expert_peers_of(format: str, layer: str, m: int, arch: int = 90) -> list[str]:
    """Only Marlin's kernels are sm_80 code."""
    if arch == 80:
        return ["marlin"]
    return [
        name
        for name in (*_EXPERTS[format], *_HUMMING, "humming_grouped", "grouped_mm")
        if m >= _FEWEST_EXPERT_TOKENS.get(name, 0)
        and (name != "triton_h200_tiles" or layer in _LAYERS_WITH_H200_TILES)
    ]
