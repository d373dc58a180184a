"""What a PyTorch tensor or stream carries besides its memory."""

import subprocess
import sys

import numpy as np
import pytest
from problems import gaussian, same_bits
from random_weights import random_codes, random_weight

import mixgemm as mg
from mixgemm.arrays import stream_handle
from mixgemm.checkpoints.bit_streams import PackedCodes

torch = pytest.importorskip("torch")
from mixgemm.arrays.torch_arrays import TORCH  # noqa: E402

N, K = 16, 256


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def qw(device):
    return random_weight(np.random.default_rng(0), N, K, device=device)[0]


def complex_noise(device, *shape):
    return torch.randn(*shape, dtype=torch.complex64, device=device)


def test_the_negative_bit_counts_in_every_input(device, qw):
    def outcomes(x, bias, residual, w, scales):
        codes = torch.from_numpy(random_codes(np.random.default_rng(0), N, K)["codes"]).to(device)
        return [
            mg.linear(x, qw, bias, residual=residual),
            mg.linear(x, qw),
            mg.quantize_activations(x).codes,
            mg.quantize(w).dequantize(),
            mg.QuantizedWeight.from_codes(codes, scales, bits=4, group_size=128).dequantize(),
        ]

    numbers = [complex_noise(device, *s) for s in [(3, K), (N,), (3, N), (N, K), (N, 2)]]
    expected = outcomes(*(-z.imag for z in numbers))
    for _ in range(3):  # The same strides without the bit must not be taken for the same call.
        outcomes(*(z.imag for z in numbers))
        assert all(map(same_bits, outcomes(*(z.conj().imag for z in numbers)), expected))


def test_lazy_bits_are_refused_where_they_cannot_be_applied(device, qw):
    x = complex_noise(device, 3, K)
    with pytest.raises(ValueError, match="out: its negative or conjugate bit"):
        mg.linear(x.real, qw, out=complex_noise(device, 3, N).conj().imag)
    with pytest.raises(ValueError, match="x: its negative or conjugate bit"):
        mg.linear(x.conj(), qw)


@pytest.mark.parametrize("writer", ["linear", "strided linear", "dequantize"])
def test_writing_to_a_tensor_saved_for_backward_is_noticed(device, qw, writer):
    x, leaf = torch.randn(N, K, device=device), torch.ones((), device=device, requires_grad=True)
    out = torch.zeros(N, K if writer == "dequantize" else N, device=device)
    out = out.T if writer == "strided linear" else out
    for _ in range(4):  # The later calls are remembered ones.
        loss = (leaf * out).sum()
        qw.dequantize(out=out) if writer == "dequantize" else mg.linear(x, qw, out=out)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_inference_tensors_have_no_version_and_can_be_out(device, qw):
    with torch.inference_mode():
        x, out = torch.randn(3, K, device=device), torch.empty(3, N, device=device)
        assert same_bits(mg.linear(x, qw, out=out), mg.linear(x, qw))


@pytest.mark.parametrize("name", ["x", "bias", "residual", "out"])
@pytest.mark.parametrize("first", [0, 1])
def test_freed_storage_is_refused(device, qw, name, first):
    shapes = {"x": (3, K), "bias": (N,), "residual": (3, N), "out": (3, N)}
    arrays = {key: torch.zeros(2, *shape, device=device)[first] for key, shape in shapes.items()}
    # A GPU remembers the call. On the CPU, showing a tensor to NumPy forbids freeing it.
    for _ in range(3 if device == "cuda" else 0):
        mg.linear(qw=qw, **arrays)
    before = TORCH.fingerprint(arrays[name])
    arrays[name].untyped_storage().resize_(0)
    assert TORCH.fingerprint(arrays[name]) != before
    with pytest.raises(ValueError, match=f"{name}: its storage was freed"):
        mg.linear(qw=qw, **arrays)


def test_shrunk_storage_and_wrapped_tensors_are_refused(device, qw):
    w = torch.zeros(N, K, device=device)
    with pytest.raises(TypeError, match="x: it has no memory of its own"):
        torch.func.vmap(lambda x: mg.linear(x, qw))(w)
    w.untyped_storage().resize_(4 * N * K - 4)
    with pytest.raises(ValueError, match="w: its storage was freed or shrunk"):
        mg.quantize(w)


def test_packed_words_and_expansion_stay_tensors(device):
    words = torch.randint(-(2**31), 2**31, (K // 8, N), dtype=torch.int32, device=device)
    codes = PackedCodes(words, "columns", 4, (N, K)).unpack()
    nibbles = words.T[..., None] >> torch.arange(0, 32, 4, device=device) & 15
    assert torch.equal(codes, nibbles.reshape(N, K).to(torch.uint8))
    scales = torch.randn(2, N, device=device).bfloat16().T
    qw = mg.QuantizedWeight.from_codes(codes, scales, bits=4, group_size=128)
    expected = ((codes.float() - 8) * scales.float().repeat_interleave(128, 1)).bfloat16()
    halves = [qw.shard(rank, 2, axis=0) for rank in (0, 1)]
    assert torch.equal(mg.concatenate(halves).dequantize(out=torch.empty_like(expected)), expected)


def test_stream_handles():
    assert [stream_handle(handle) for handle in (0, 1, 2)] == [0, 0, 2]
    with pytest.raises(TypeError, match="stream="):
        stream_handle(torch.Stream(device="cpu"))


@pytest.mark.gpu
def test_generic_streams_and_the_legacy_handle_are_accepted():
    rng = np.random.default_rng(0)
    qw, x = random_weight(rng, N, K, device="cuda")[0], torch.from_numpy(gaussian(rng, 3, K)).cuda()
    expected, generic = mg.linear(x, qw), torch.Stream(device="cuda")
    assert stream_handle(generic) > 2
    torch.cuda.synchronize()
    for current in torch.cuda.default_stream(), torch.cuda.Stream():
        for stream in generic, 1:
            with torch.cuda.stream(current):
                y = mg.linear(x, qw, stream=stream)
            torch.cuda.synchronize()
            assert same_bits(y, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["g128", "act_order"])
def test_expansion_is_captured_without_a_warm_up(name):
    qw, w = random_weight(np.random.default_rng(0), 1000, 9000, 4, name, "cuda")
    out, graph = torch.zeros(qw.shape, dtype=torch.float16, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        qw.dequantize(out=out)
    assert not out.any()
    graph.replay()
    assert np.array_equal(out.cpu().numpy(), w.astype(np.float16))


SECOND_GPU_PROGRAM = """
import ctypes, numpy as np, mixgemm as mg
qw = mg.quantize(np.ones((16, 256), np.float16), device="cuda:1")
mg.linear(np.ones((3, 256), np.float16), mg.concatenate([qw, qw]))
flags, active = ctypes.c_uint(), ctypes.c_int(1)
ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active))
assert not active.value
import torch
with torch.cuda.device(1):
    assert mg.quantize(np.ones((16, 256))).device == "cuda:1"
assert mg.quantize(np.ones((16, 256))).device == "cuda:0"
"""


@pytest.mark.gpu
def test_the_second_gpu_leaves_the_first_without_a_context():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    subprocess.run([sys.executable, "-c", SECOND_GPU_PROGRAM], check=True)
