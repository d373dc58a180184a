"""Arrays that are reached only through DLPack: JAX's, and those of a library with nothing else."""

import gc
import os
import weakref

import numpy as np
import pytest
from problems import DEVICES, gaussian, on_device, same_bits
from random_weights import BF16, random_codes, random_weight

import mixgemm as mg
from mixgemm.arrays import native
from mixgemm.arrays.dlpack import ExportedArray

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Other tests need the GPU too.
N, K = 24, 256


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def jax_place(request):
    """JAX, mixgemm's name for a device, and a function that puts arrays there."""
    jax = pytest.importorskip("jax")
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("this JAX has no CUDA backend")
    return jax, request.param, lambda values: jax.device_put(values, device)


class Bare:
    """Has the protocol as it was before version 1, and records the streams that it is given."""

    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream)


def bare(values, device):
    array = on_device(values, device)
    return Bare(array if device == "cpu" else ExportedArray(array))


@pytest.mark.parametrize("dtype", [np.float16, BF16, np.float32])
def test_jax_arrays_give_jax_arrays_with_numpys_bits(rng, jax_place, dtype):
    jax, device, put = jax_place
    w, *inputs = (gaussian(rng, *s, dtype=dtype) for s in [(N, K), (2, 3, K), (N,), (2, 3, N)])
    qw = mg.quantize(put(w))
    assert qw.device.startswith(device)
    assert same_bits(qw.dequantize(), mg.quantize(w, device="cpu").dequantize())
    x, bias, residual = map(put, inputs)
    for _ in range(3):  # The later calls are remembered ones.
        y = mg.linear(x, qw, bias, residual=residual)
        assert isinstance(y, jax.Array) and y.devices() == x.devices()
        assert same_bits(np.asarray(y), mg.linear(inputs[0], qw, inputs[1], residual=inputs[2]))
    assert mg.linear(x[:0], qw).shape == (0, 3, N)


@pytest.mark.parametrize("name", ["g32_bf16", "g64_everything", "act_order"])
def test_from_codes_takes_jax_arrays(rng, jax_place, name):
    arguments = random_codes(rng, N, K, 4, name)
    given = {key: jax_place[2](a) if np.ndim(a) else a for key, a in arguments.items()}
    expected = mg.QuantizedWeight.from_codes(**arguments, device="cpu").dequantize()
    assert same_bits(mg.QuantizedWeight.from_codes(**given).dequantize(), expected)


def test_the_product_waits_for_the_jax_work_that_makes_x(rng, jax_place):
    jax, device, put = jax_place
    qw, size = random_weight(rng, N, K, device=device)[0], 4096 if device == "cuda" else K
    matrix = put(gaussian(rng, size, size, dtype=np.float32))
    slow = jax.jit(lambda a: jax.lax.fori_loop(0, 30, lambda _, b: jax.numpy.sin(b @ a), a)[:4, :K])
    for scale in 1, 2:
        x = slow(matrix * scale)
        y = mg.linear(x, qw)
        assert same_bits(np.asarray(y), mg.linear(np.asarray(x), qw))


def test_jax_arrays_that_cannot_be_used_are_named(rng, jax_place):
    jax, device, put = jax_place
    qw, x = random_weight(rng, N, K, device=device)[0], put(gaussian(rng, 2, K))
    with pytest.raises(TypeError, match="out is a"):
        mg.linear(x, qw, out=put(gaussian(rng, 2, N)))
    with pytest.raises(TypeError, match="x has DLPack type code 6"):
        mg.linear(x > 0, qw)
    with pytest.raises(TypeError, match=r"x is a .*Tracer"):
        jax.jit(lambda x: mg.linear(x, qw))(x)


@pytest.mark.parametrize("device", DEVICES)
def test_the_protocol_alone_is_enough(rng, device):
    w, x, bias = gaussian(rng, N, K), gaussian(rng, 3, K), gaussian(rng, N)
    qw = mg.quantize(bare(w, device))
    assert qw.device.startswith(device)
    y = mg.linear(bare(x, device), qw, bare(bias, device))
    assert (y.shape, y.dtype) == ((3, N), np.float16)
    assert y.__dlpack_device__() == bare(x, device).__dlpack_device__()
    assert same_bits(np.asarray(y), mg.linear(x, mg.quantize(w, device=device), bias))
    following = mg.quantize(gaussian(rng, 5, N), device=device)
    assert same_bits(np.asarray(mg.linear(y, following)), mg.linear(np.asarray(y), following))


def test_strides_are_followed_and_the_memory_is_released(rng):
    qw, x = random_weight(rng, N, K)[0], gaussian(rng, 2 * K, 5)
    assert same_bits(mg.linear(Bare(x[::-2, 1:].T), qw), mg.linear(x[::-2, 1:].T, qw))
    x = weakref.ref(x)
    gc.collect()
    assert x() is None


@pytest.mark.gpu
@pytest.mark.emulated
def test_the_producer_learns_the_stream_and_the_call_waits_on_it(rng, monkeypatch):
    qw, x = random_weight(rng, N, K, device="cuda")[0], bare(gaussian(rng, 3, K), "cuda")
    waits, synchronize = [], native().synchronize
    monkeypatch.setattr(native(), "synchronize", lambda *a: (waits.append(a[1]), synchronize(*a)))
    for stream in None, 1, 2:  # 1 is the legacy default stream, and 2 the per-thread one.
        mg.linear(x, qw, stream=stream)
    assert (x.streams, waits) == ([1, 1, 2], [0, 0, 2])


@pytest.mark.gpu
def test_pytorch_can_produce_on_a_side_stream_and_consume_the_result(rng):
    torch = pytest.importorskip("torch")
    qw, values = random_weight(rng, N, K, device="cuda")[0], gaussian(rng, 3, K)
    source, x = torch.from_numpy(values).cuda(), torch.zeros(3, K).half().cuda()
    expected = mg.linear(values, qw)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        y = mg.linear(Bare(x.copy_(source)), qw)
    assert same_bits(torch.from_dlpack(y), expected)
