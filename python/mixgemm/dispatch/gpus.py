"""Descriptions of GPUs: the one in use, or a well-known one by name."""

import re
from functools import cache
from typing import NamedTuple

from mixgemm.arrays import native


class Gpu(NamedTuple):
    name: str
    arch: int  # whose features are usable: only 90 has wgmma, clusters and dependent launch
    sms: int
    shared_bytes_per_block: int
    shared_bytes_per_sm: int
    threads_per_sm: int
    l2_bytes: int
    clock_hz: float
    memory_bytes_per_second: float

    @property
    def hopper(self) -> bool:
        return self.arch == 90


_KB, _MB = 1 << 10, 1 << 20

# From NVIDIA's data sheets; the A100 is the 80 GB SXM part, and the H100 and H200 are SXM too.
KNOWN_GPUS = (
    Gpu("A100", 80, 108, 163 * _KB, 164 * _KB, 2048, 40 * _MB, 1.41e9, 2.039e12),
    Gpu("L4", 89, 58, 99 * _KB, 100 * _KB, 1536, 48 * _MB, 2.04e9, 0.300e12),
    Gpu("RTX 4090", 89, 128, 99 * _KB, 100 * _KB, 1536, 72 * _MB, 2.52e9, 1.008e12),
    Gpu("H100", 90, 132, 227 * _KB, 228 * _KB, 2048, 50 * _MB, 1.98e9, 3.352e12),
    Gpu("H200", 90, 132, 227 * _KB, 228 * _KB, 2048, 60 * _MB, 1.98e9, 4.814e12),
)


def named_gpu(name: str) -> Gpu:
    """Letter case, spaces and a leading "NVIDIA" or "GeForce" do not matter."""
    for gpu in KNOWN_GPUS:
        if isinstance(name, str) and _key(name) == _key(gpu.name):
            return gpu
    raise ValueError(f"gpu is {name!r}; use one of {', '.join(gpu.name for gpu in KNOWN_GPUS)}")


def describe_gpu(device: int) -> Gpu:
    return _describe_gpu(device, native().architecture_limit())


@cache
def _describe_gpu(device: int, _architecture_limit: int) -> Gpu:
    properties = native().device_properties(device)
    return Gpu(**{field: properties[field] for field in Gpu._fields})


def _key(name: str) -> str:
    return re.sub(r"nvidia|geforce|rtx|[\s_-]", "", name.lower())
