"""Put the peers' kernels, from their PyPI wheels, into one small folder. Needs no GPU.

vLLM's wheel is hundreds of megabytes. Only its kernel libraries and the Python around a few kernels
are kept, with the code for GPUs other than Hopper blanked. The kernels that run are vLLM's own.
"""

import argparse
import io
import lzma
import re
import struct
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

VLLM = "vllm==0.30.0"  # built with CUDA 13.0; the PTX in 0.35 needs a 13.2 driver
VLLM_FOR_DEEP_GEMM = "vllm==0.26.0"  # Its DeepGEMM is built for PyTorch 2.11, later ones for 2.13.
HUMMING = "humming-kernels==0.1.21.post1"
FATBIN_MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
PTX, CUBIN = 1, 2
RUNS_ON_HOPPER = {(CUBIN, 90), (PTX, 90), (PTX, 80)}

# What is kept of each wheel. The first parentheses give a file's new name.
KERNELS = "_C_stable_libtorch.abi3.so"
_MOE = "layers/fused_moe"
VLLM_FILES = (
    rf"vllm/({KERNELS}|_moe{KERNELS})",
    r"vllm/third_party/(triton_kernels/.*)",
    rf"vllm/model_executor/({_MOE}/(fused_moe|moe_align_block_size|moe_fused_mul_sum).py)",
    rf"vllm/model_executor/({_MOE}/(utils|deep_gemm_utils).py)",
    rf"vllm/model_executor/({_MOE}/experts/gpt_oss_triton_kernels_moe.py)",
    rf"vllm/model_executor/({_MOE}/configs/.*NVIDIA_H[12]00.*block_shape.*)",
    r"vllm/model_executor/(layers/quantization/utils/(fp8|mxfp4)_utils.py)",
)
DEEP_GEMM_FILES = (r"vllm/third_party/(deep_gemm/(?!_C.cpython-31[^2]).*)",)  # Python 3.12's only


def download(requirement: str, folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
    target = ["--python-version", "3.12", "--platform", "manylinux_2_28_x86_64"]
    subprocess.run([*pip, *target, "-d", str(folder), requirement], check=True)


def blank_other_architectures(library: bytearray) -> None:
    start = library.find(FATBIN_MAGIC)
    while start >= 0:
        entry = start + 16
        end = entry + struct.unpack_from("<Q", library, start + 8)[0]
        while entry < end:
            kind, _, header, payload = struct.unpack_from("<HHIQ", library, entry)
            (arch,) = struct.unpack_from("<I", library, entry + 28)
            if (kind, arch) not in RUNS_ON_HOPPER:
                library[entry + header : entry + header + payload] = bytes(payload)
            entry += header + payload
        start = library.find(FATBIN_MAGIC, end)


def files_of(requirement: str, patterns: Sequence[str]) -> dict[str, bytearray]:
    with tempfile.TemporaryDirectory() as scratch:
        download(requirement, Path(scratch))
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            files = {
                match[1]: bytearray(wheel.read(name))
                for name in wheel.namelist()
                for pattern in patterns
                if not name.endswith("/") and (match := re.fullmatch(pattern, name))
            }
    for name, content in files.items():
        if name.endswith(".abi3.so"):
            blank_other_architectures(content)
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    download(HUMMING, folder)
    files = files_of(VLLM, VLLM_FILES) | files_of(VLLM_FOR_DEEP_GEMM, DEEP_GEMM_FILES)
    (folder / "vllm_kernels.so.xz").write_bytes(lzma.compress(files.pop(KERNELS), preset=1))
    with tarfile.open(folder / "vllm_extras.tar.xz", "w:xz", preset=1) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
