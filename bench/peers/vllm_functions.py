"""The Python around vLLM's kernels, without importing vLLM. Needs `files.load_extras`."""

import __future__

import ast
import contextlib
import functools
import importlib
import math
import types
from typing import Any

import torch
from torch import Tensor

from bench.harness.coded_weights import FP8, FP8_MAX
from bench.peers import files


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@functools.cache
def vllm() -> Any:
    """A module of the functions in the files that `fetch` kept.

    Those files' imports would pull in all of vLLM, so only their functions are defined, among
    stand-ins for what they import. A function whose decorator is missing is left out.
    """
    triton = importlib.import_module("triton")
    bitmatrix = importlib.import_module("triton_kernels.tensor").Bitmatrix
    module = types.ModuleType("vllm_functions")
    names = vars(module)
    names.update(torch=torch, triton=triton, tl=triton.language, math=math, functools=functools)
    for path in sorted((files.EXTRAS / "layers").rglob("*.py")):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.FunctionDef):
                flags = __future__.annotations.compiler_flag
                code = compile(ast.Module([node], []), path, "exec", flags)
                with contextlib.suppress(NameError):
                    exec(code, names)
    names.update(_hopper_defaults(), Bitmatrix=bitmatrix)
    return module


def _hopper_defaults() -> dict[str, Any]:
    """What vLLM would find on a Hopper GPU, with no setting changed."""

    def yes(*_: object, **__: object) -> bool:
        return True

    def no(*_: object, **__: object) -> bool:
        return False

    return {
        "current_platform": types.SimpleNamespace(
            is_cuda=yes,
            is_rocm=no,
            is_fp8_fnuz=no,
            is_device_capability=lambda capability: capability == 90,
            fp8_dtype=lambda: FP8,
        ),
        "envs": types.SimpleNamespace(VLLM_BATCH_INVARIANT=False),
        "ops": torch.ops._moe_C,
        "resolve_moe_use_td": no,
        "warn_if_moe_use_td_ineffective": no,
        "is_deep_gemm_e8m0_used": no,
        "has_triton_kernels": yes,
        "is_torch_equal_or_newer": yes,
        "use_legacy_triton_kernels": True,
        "get_mk_alignment_for_contiguous_layout": lambda: (128, 128),
        "round_up": round_up,
        "FakeTensor": (),  # Nothing is an instance of the empty tuple.
    }


def quantize_fp8(
    x: Tensor, block: int, rows_multiple: int = 1, column_major: bool = True
) -> tuple[Tensor, Tensor]:
    """E4M3 codes and float32 scales, one for each `block` values or, if that is 0, for each row.

    Rows that are added to reach `rows_multiple` are left unset.
    """
    (m, k), rows = x.shape, round_up(len(x), rows_multiple)
    codes, blocks = x.new_empty(rows, k, dtype=FP8), k // (block or k)
    scales = x.new_empty(rows, blocks, dtype=torch.float32)
    if not block:
        torch.ops._C.dynamic_per_token_scaled_fp8_quant(codes, x, scales, None)
        return codes, scales
    if column_major:
        scales = scales.view(blocks, rows).t()
    limits = 1e-10, -FP8_MAX, FP8_MAX
    torch.ops._C.per_token_group_fp8_quant(
        x, codes[:m], scales[:m], block, *limits, False, column_major, False
    )
    return codes, scales


def input_block(quantize_input: str | None) -> int:
    """The `block` of `quantize_fp8` that does what this option of mixgemm does."""
    return {"fp8_row": 0, "fp8_block128": 128}[str(quantize_input)]
