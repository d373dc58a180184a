"""Put the peers' kernels, from their PyPI wheels, into one small folder. Needs no GPU.

vLLM's wheel is hundreds of megabytes. Only its kernel library is kept, with the code for GPUs other
than Hopper blanked, which compresses to 23 MB. The kernels that run are vLLM's own binaries.
"""

import argparse
import lzma
import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

VLLM = "vllm==0.30.0"  # built with CUDA 13.0; the PTX in 0.35 needs a 13.2 driver
HUMMING = "humming-kernels==0.1.21.post1"
FATBIN_MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
PTX, CUBIN = 1, 2
RUNS_ON_HOPPER = {(CUBIN, 90), (PTX, 90), (PTX, 80)}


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    download(HUMMING, folder)
    with tempfile.TemporaryDirectory() as scratch:
        download(VLLM, Path(scratch))
        with zipfile.ZipFile(next(Path(scratch).glob("vllm*.whl"))) as wheel:
            library = bytearray(wheel.read("vllm/_C_stable_libtorch.abi3.so"))
    blank_other_architectures(library)
    (folder / "vllm_kernels.so.xz").write_bytes(lzma.compress(library, preset=1))
