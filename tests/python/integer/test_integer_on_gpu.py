"""What only a real GPU shows: sizes past 32 bits, streams, graphs and fast-math."""

import numpy as np
import pytest
from integer_places import assert_same, integers, normal

import mixgemm as mg

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    yield module
    module.cuda.empty_cache()


def test_offsets_beyond_32_bits(torch):
    rows, tail = 8388609, integers((3, 256), np.int8)
    b = integers((256, 256), np.int8, 1)
    sums = mg.int8_matmul(tail, b)
    a = torch.zeros((rows, 256), dtype=torch.int8, device="cuda")
    a[-3:] = torch.from_numpy(tail)
    device_b = torch.from_numpy(b).cuda()

    fused = mg.int8_matmul(a, device_b, normalize=True, residual=a, shift=8)
    assert_same(fused[-3:], mg.adaptive_normalize(sums, residual=tail, shift=8))
    del fused
    acc = mg.int8_matmul(a, device_b)
    assert_same(acc[-3:], sums)
    assert_same(mg.adaptive_normalize(acc)[-3:], mg.adaptive_normalize(sums))
    del acc
    for block_size in (128, None):
        xq = mg.quantize_activations(a.half(), block_size=block_size)
        expected = mg.quantize_activations(tail.astype(np.float16), block_size=block_size)
        assert_same(xq.codes[-3:], expected.codes)
        assert_same(xq.scales[-3:], expected.scales)


@pytest.mark.parametrize("shape", [(1, 4096, 4096), (300, 1000, 1234), (2048, 2048, 1024)])
def test_large_products_equal_the_cpu_backend(torch, shape):
    m, n, k = shape
    a, b = integers((m, k), np.int8), integers((n, k), np.int8, 1)
    operands = torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda()
    sums, segments = mg.int8_matmul(a, b), [n // 4] * 4
    assert_same(mg.int8_matmul(*operands), sums)
    codes = mg.int8_matmul(*operands, normalize=True, segments=segments)
    assert_same(codes, mg.adaptive_normalize(sums, segments=segments))


def chain(x, b):
    """Each kernel reads what the one before wrote, and may be launched before that has ended."""
    codes = mg.quantize_activations(x, block_size=None).codes
    for _ in range(8):
        codes = mg.int8_matmul(codes, b, normalize=True, residual=codes, shift=6)
        codes = mg.adaptive_normalize(mg.int8_matmul(codes, b))
    return codes


@pytest.mark.parametrize("width", [256, 250])
def test_a_graph_captured_on_a_side_stream_follows_its_input(torch, width):
    b = integers((width, width), np.int8)
    x, device_b = torch.zeros((777, width), dtype=torch.float16).cuda(), torch.from_numpy(b).cuda()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = chain(x, device_b)
    for seed in range(3):
        values = normal((777, width), seed=seed)
        x.copy_(torch.from_numpy(values))
        graph.replay()
        assert_same(result, chain(values, b))


def test_work_goes_to_the_current_cupy_stream():
    cupy = pytest.importorskip("cupy")
    values, b = normal((777, 250)), integers((250, 250), np.int8)
    x, device_b = cupy.zeros(values.shape, values.dtype), cupy.asarray(b)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        result = chain(x, device_b)
        graph = stream.end_capture()
        x.set(values)
        graph.launch()
        assert_same(result, chain(values, b))


def test_arguments_share_a_framework(torch):
    b = pytest.importorskip("cupy").ones((4, 16), np.int8)
    with pytest.raises(TypeError, match="b is a CuPy array; use PyTorch"):
        mg.int8_matmul(torch.ones((2, 16), dtype=torch.int8, device="cuda"), b)


@pytest.mark.parametrize("flags", [(), ("--use_fast_math",)])
def test_the_public_header_under_nvrtc(flags):
    cupy = pytest.importorskip("cupy")
    source = """
        #include <mixgemm/normalize.cuh>
        extern "C" __global__ void rows(const int* acc, signed char* codes) {
          __shared__ int scratch[8];
          const int at = blockIdx.x * 256 + threadIdx.x;
          codes[at] = mixgemm::adaptive_layer_normalize<8>(acc[at], threadIdx.x, scratch);
        }"""
    kernel = cupy.RawKernel(source, "rows", ("-std=c++17", f"-I{mg.get_include()}", *flags))
    acc = integers((4096, 256), np.int32) >> np.arange(4096, dtype=np.int32)[:, None] % 32
    acc[0] = np.resize([30, 15], 256)
    codes = cupy.empty(acc.shape, np.int8)
    kernel((len(acc),), (256,), (cupy.asarray(acc), codes))
    assert_same(codes, mg.adaptive_normalize(acc))
