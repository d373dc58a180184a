"""scikit-build-core's build backend, asking for a CUDA compiler only where the machine has none."""

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403
from toolkit import PYPI_COMPILER, builds_kernels, users_nvcc

Settings = dict[str, str | list[str]] | None


def compiler_requirements() -> list[str]:
    return [PYPI_COMPILER] if builds_kernels() and not users_nvcc() else []


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:  # type: ignore[no-redef]
    return build.get_requires_for_build_wheel(config_settings) + compiler_requirements()


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:  # type: ignore[no-redef]
    return build.get_requires_for_build_editable(config_settings) + compiler_requirements()


if __name__ == "__main__":  # for builds without isolation, which install their own requirements
    print(*compiler_requirements())
