"""The floor: a kernel that only reads as many bytes as the codes and scales hold."""

import ctypes
import functools
import hashlib
import subprocess
from collections.abc import Sequence
from pathlib import Path

import torch

from bench.harness.weights import DEVICE, RandomWeight
from bench.peers.files import COMPILED, make_scratch
from bench.peers.grid import Packed

SOURCE = Path(__file__).with_suffix(".cu")


def build() -> Path:
    make_scratch()
    path = COMPILED / f"floor-{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]}.so"
    if not path.exists():
        command = ["nvcc", "-arch=sm_90", "-shared", "-Xcompiler=-fPIC", str(SOURCE)]
        subprocess.run([*command, "-o", str(path)], check=True)
    return path


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(build()))
    pointer = ctypes.c_void_p
    library.launch_read.argtypes = [pointer, ctypes.c_size_t, pointer, pointer]
    return library


def floor(w: RandomWeight, _: Sequence[int]) -> Packed:
    size = w.n * w.k * w.bits // 8 + w.scales.nbytes
    sink = torch.zeros(1 << 16, dtype=torch.int32, device=DEVICE)

    def run(_: torch.Tensor, data: torch.Tensor) -> None:
        stream = torch.cuda.current_stream().cuda_stream
        if error := _library().launch_read(data.data_ptr(), size, sink.data_ptr(), stream):
            raise RuntimeError(f"the floor kernel failed with CUDA error {error}")

    return (torch.randint(256, (size,), dtype=torch.uint8, device=DEVICE),), run
