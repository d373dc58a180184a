"""Descriptions of GPUs: the one in use, or a well-known one by name."""

import re
import warnings
from functools import cache
from typing import NamedTuple

from mixgemm.arrays import CPU, native, resolve_device
from mixgemm.catalog.kernels import Kernel
from mixgemm.compiler.machine_code import compiler_problem


class Gpu(NamedTuple):
    name: str
    arch: int  # whose features are usable: only 90 has wgmma, clusters and PDL
    capability: int  # what kernels are compiled for
    sms: int
    shared_bytes_per_block: int
    shared_bytes_per_sm: int
    threads_per_sm: int
    l2_bytes: int
    clock_hz: float
    memory_bytes_per_second: float
    only_kernels: frozenset[str] | None = None  # the prebuilt ones, if no others can be compiled

    @property
    def hopper(self) -> bool:
        return self.arch == 90

    def can_run(self, kernel: Kernel) -> bool:
        return self.only_kernels is None or kernel.name in self.only_kernels


_KB, _MB = 1 << 10, 1 << 20
# About what the known GPUs have. It serves where the driver reports no memory clock, as on Jetson.
_TYPICAL_BYTES_PER_SM_CYCLE = 8

# From NVIDIA's data sheets; the A100 is the 80 GB SXM part, and the H100 and H200 are SXM too.
KNOWN_GPUS = (
    Gpu("A100", 80, 80, 108, 163 * _KB, 164 * _KB, 2048, 40 * _MB, 1.41e9, 2.039e12),
    Gpu("L4", 89, 89, 58, 99 * _KB, 100 * _KB, 1536, 48 * _MB, 2.04e9, 0.300e12),
    Gpu("RTX 4090", 89, 89, 128, 99 * _KB, 100 * _KB, 1536, 72 * _MB, 2.52e9, 1.008e12),
    Gpu("H100", 90, 90, 132, 227 * _KB, 228 * _KB, 2048, 50 * _MB, 1.98e9, 3.352e12),
    Gpu("H200", 90, 90, 132, 227 * _KB, 228 * _KB, 2048, 60 * _MB, 1.98e9, 4.814e12),
)


def named_gpu(name: str) -> Gpu:
    """Letter case, spaces and a leading "NVIDIA" or "GeForce" do not matter."""
    for gpu in KNOWN_GPUS:
        if isinstance(name, str) and _key(name) == _key(gpu.name):
            return gpu
    raise ValueError(f"gpu is {name!r}; use one of {', '.join(gpu.name for gpu in KNOWN_GPUS)}")


def named_or_current_gpu(name: str | None) -> Gpu:
    """Without a name or a GPU, the H100."""
    if name is not None:
        return named_gpu(name)
    device = resolve_device("auto")
    return named_gpu("H100") if device == CPU else describe_gpu(device)


def describe_gpu(device: int) -> Gpu:
    return _describe_gpu(device, native().architecture_limit())


@cache
def _describe_gpu(device: int, _architecture_limit: int) -> Gpu:
    properties = native().device_properties(device)
    gpu = Gpu(**{field: properties[field] for field in Gpu._fields if field in properties})
    clock_hz = gpu.clock_hz or KNOWN_GPUS[0].clock_hz
    bandwidth = gpu.memory_bytes_per_second or _TYPICAL_BYTES_PER_SM_CYCLE * gpu.sms * clock_hz
    return gpu._replace(
        clock_hz=clock_hz,
        memory_bytes_per_second=bandwidth,
        only_kernels=_only_kernels(gpu.capability),
    )


@cache
def _only_kernels(capability: int) -> frozenset[str] | None:
    if (problem := compiler_problem(capability)) is None:
        return None
    message = f"mixgemm is limited to its prebuilt kernels, so some layers are slower: {problem}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
    return frozenset(native().prebuilt_kernels())


def _key(name: str) -> str:
    return re.sub(r"nvidia|geforce|rtx|[\s_-]", "", name.lower())
