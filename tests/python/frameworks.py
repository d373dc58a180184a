"""The same few operations in CuPy's and PyTorch's words, so that one test serves both."""

import warnings

import numpy as np
from problems import gaussian, same_bits
from random_weights import BF16

import mixgemm as mg


class Torch:
    def __init__(self):
        import torch

        self.torch = torch
        self.out_of_memory = torch.OutOfMemoryError
        self.stream, self.current = torch.cuda.Stream, torch.cuda.stream
        self.synchronize, self.used_bytes = torch.cuda.synchronize, torch.cuda.memory_allocated

    def array(self, values):
        if values.dtype == BF16:
            return self.array(values.view(np.int16)).view(self.torch.bfloat16)
        return self.torch.from_numpy(values).cuda()

    def overwrite(self, array, values):
        array.copy_(self.array(values))

    def handle(self, stream):
        return stream.cuda_stream

    def bytes_allocated_by(self, work):
        self.torch.cuda.reset_peak_memory_stats()
        work()
        return self.torch.cuda.max_memory_allocated() - self.used_bytes()

    def capture(self, stream, work):
        graph = self.torch.cuda.CUDAGraph()
        self.synchronize()
        with self.current(stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            graph.capture_begin()
            try:
                result = work()
            finally:
                graph.capture_end()
        return lambda: (self.synchronize(), graph.replay(), self.synchronize()), result


class Cupy:
    out_of_memory = MemoryError

    def __init__(self):
        import cupy

        self.cupy, self.array = cupy, cupy.asarray
        self.synchronize = cupy.cuda.runtime.deviceSynchronize
        self.used_bytes = cupy.get_default_memory_pool().used_bytes

    def overwrite(self, array, values):
        array.set(values)

    def stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def current(self, stream):
        return stream

    def handle(self, stream):
        return stream.ptr

    def bytes_allocated_by(self, work):
        pool = self.cupy.cuda.MemoryPool()
        with self.cupy.cuda.using_allocator(pool.malloc):
            work()
        self.synchronize()
        return pool.total_bytes()

    def capture(self, stream, work):
        self.synchronize()
        with stream:
            stream.begin_capture()
            try:
                result = work()
            finally:
                graph = stream.end_capture()
        return lambda: (self.synchronize(), graph.launch(stream), self.synchronize()), result


KINDS = {"torch": Torch, "cupy": Cupy}


def capture_and_replay(kind, qw, m, dtype, **options):
    """Captures a call on a side stream, changes x, and compares the replay with an eager call."""
    rng, (n, k) = np.random.default_rng(m), qw.shape
    x = kind.array(gaussian(rng, m + 1, k, dtype=dtype))
    replay, y = kind.capture(kind.stream(), lambda: mg.linear(x[:m], qw, **options))
    kind.overwrite(x, gaussian(rng, m + 1, k, dtype=dtype))
    replay()
    assert y.shape == (m, n)
    assert same_bits(y, mg.linear(x[:m], qw, **options)), m
