"""NVRTC, NVIDIA's run-time compiler.

It is called through ctypes because NVIDIA's Python bindings are tied to one major version of CUDA,
and PyTorch pins theirs.
"""

import ctypes
import os
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

_PACKAGES = {12: "nvidia-cuda-nvrtc-cu12", 13: "nvidia-cuda-nvrtc"}
_OLDEST = (12, 4)  # which introduced __maxnreg__


class Compiler:
    """NVRTC for a major version of CUDA. Raises OSError if it cannot be loaded."""

    def __init__(self, cuda_major: int) -> None:
        self.path = os.environ.get("MIXGEMM_NVRTC") or _packaged_library(cuda_major)
        # NVRTC opens its built-ins by name, which finds them only if they are already loaded.
        for builtins in Path(self.path).parent.glob(f"libnvrtc-builtins.so.{cuda_major}.*"):
            ctypes.CDLL(str(builtins))
        self._library = library = ctypes.CDLL(self.path)
        if not hasattr(library, "nvrtcGetSupportedArchs"):
            raise OSError(f"{self.path} is not NVRTC")
        major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        self.name = f"NVRTC {major.value}.{minor.value}"
        if (major.value, minor.value) < _OLDEST:
            raise OSError(f"{self.path} is {self.name}, and the kernels need 12.4 or later")
        # From 12.9, NVRTC would start the driver in order to keep a second cache of its own.
        self._own_options = ["--no-cache"] if (major.value, minor.value) >= (12, 9) else []
        library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
        capabilities = (ctypes.c_int * count.value)()
        library.nvrtcGetSupportedArchs(capabilities)
        self.capabilities = frozenset(capabilities)

    def compile(
        self, source: str, headers: Mapping[str, bytes], options: Sequence[str]
    ) -> tuple[bytes, str]:
        """A cubin and the compiler's messages. Other threads run meanwhile."""
        library, program = self._library, ctypes.c_void_p()
        names, texts = _strings([name.encode() for name in headers]), _strings([*headers.values()])
        library.nvrtcCreateProgram(
            ctypes.byref(program), source.encode(), b"kernel.cu", len(headers), texts, names
        )
        try:
            flags = _strings([option.encode() for option in (*options, *self._own_options)])
            status = library.nvrtcCompileProgram(program, len(flags), flags)
            log = self._output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if status:
                raise RuntimeError(f"{self.name} failed with status {status}:\n{log}")
            return self._output(program, "CUBIN"), log
        finally:
            library.nvrtcDestroyProgram(ctypes.byref(program))

    def _output(self, program: ctypes.c_void_p, kind: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(self._library, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(self._library, f"nvrtcGet{kind}")(program, buffer)
        return buffer.raw


def _packaged_library(cuda_major: int) -> str:
    """The path in NVIDIA's package, or without it the bare name, for the system's loader."""
    name = f"libnvrtc.so.{cuda_major}"
    try:
        files = metadata.files(_PACKAGES.get(cuda_major, _PACKAGES[13])) or []
    except metadata.PackageNotFoundError:
        return name
    return next((str(file.locate()) for file in files if file.name == name), name)


def _strings(items: Sequence[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(items))(*items)
