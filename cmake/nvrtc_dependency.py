"""Adds NVRTC to the package's dependencies, for the major version of CUDA that builds it."""

from collections.abc import Mapping

from toolkit import builds_kernels, release_of, users_nvcc


def dynamic_metadata(settings: Mapping[str, str], project: object) -> dict[str, list[str]]:
    if not builds_kernels():
        return {"dependencies": []}
    nvcc = users_nvcc()
    return {"dependencies": [settings["cuda12" if nvcc and release_of(nvcc) < (13,) else "cuda13"]]}


def dynamic_wheel(settings: Mapping[str, str]) -> dict[str, bool]:
    return {"dependencies": True}
