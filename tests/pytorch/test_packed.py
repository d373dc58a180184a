"""`mixgemm.packed`: the product on a buffer that another framework's module holds."""

import subprocess
import sys

import pytest
import torch

import mixgemm as mg
from mixgemm import packed


@pytest.mark.parametrize("compiled", [False, True])
def test_it_computes_what_linear_does(device, compiled):
    weight = mg.quantize(torch.randn(64, 256).numpy(), device=device)
    x, bias, residual = (
        torch.randn(shape, device=device).half() for shape in [(3, 256), 64, (3, 32)]
    )
    options = {"activation": "gelu", "gated": True, "residual": residual}
    options |= {"out_dtype": torch.float32, "quantize_input": "int8_row", "batch_invariant": True}
    linear = packed.linear
    if compiled:
        linear = torch.compile(linear, backend="eager", fullgraph=True)
    result = linear(x, *packed.pack(weight), bias, **options)
    assert torch.equal(result, mg.linear(x, weight, bias, **options))


def test_packing_a_tensors_weight_copies_nothing(device):
    weight = mg.quantize(torch.randn(64, 256, device=device))
    (first, _), (second, _) = packed.pack(weight), packed.pack(weight)
    assert (first.data_ptr(), first.nbytes) == (second.data_ptr(), weight.nbytes)


def test_it_does_not_import_transformers():
    script = "import sys, mixgemm.packed; sys.exit('transformers' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
