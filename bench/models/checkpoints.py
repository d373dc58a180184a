"""Measure the memory that rewriting a model takes, and the time that loading one onto a GPU takes.

memory:  quantize and convert, on SmolLM2-135M and on a copy with its blocks repeated to ten times
         the size. Needs no GPU.
loading: a synthetic checkpoint with Llama-3-8B's layers, read from the page cache.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

import mixgemm as mg
from bench.tables import LOADING, MEMORY, RESULTS, Row
from mixgemm.arrays import HostArray, native

# getrusage would count the parent's memory too, which a child has until it executes.
RUN_AND_PRINT_PEAK = """
import sys, mixgemm.cli
if mixgemm.cli.main(sys.argv[1:]) == 0:
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""

LLAMA_BLOCK = {
    **dict.fromkeys(("q_proj", "o_proj"), (4096, 4096)),
    **dict.fromkeys(("k_proj", "v_proj"), (1024, 4096)),
    **dict.fromkeys(("gate_proj", "up_proj"), (14336, 4096)),
    "down_proj": (4096, 14336),
}
GROUP = 128
_WEIGHTS = {"num_bits": 4, "group_size": GROUP, "symmetric": False}
CONFIGS: dict[str, dict[str, Any]] = {
    "gptq": {"bits": 4, "group_size": GROUP},
    "awq": {"bits": 4, "group_size": GROUP},
    "compressed-tensors": {
        "format": "pack-quantized",
        "config_groups": {"all": {"targets": ["Linear"], "weights": _WEIGHTS}},
    },
}


def write_shards(
    folder: Path, rest: dict[str, HostArray], block: dict[str, HostArray], copies: int, files: int
) -> None:
    folder.mkdir()
    for file, indices in enumerate(np.array_split(range(copies), files)):
        tensors = {f"{i}.{name}": tensor for i in indices for name, tensor in block.items()}
        name = f"model-{file + 1:05}-of-{files:05}.safetensors"
        save_file(tensors | (rest if file == 0 else {}), folder / name)


def peak_of(command: str, source: Path, destination: Path) -> Row:
    arguments = [sys.executable, "-c", RUN_AND_PRINT_PEAK, command, str(source), str(destination)]
    output = subprocess.run(arguments, check=True, stdout=subprocess.PIPE).stdout
    sizes = [file.stat().st_size / 1e6 for file in source.glob("*.safetensors")]
    return {
        "command": command,
        "files": len(sizes),
        "source_mb": round(sum(sizes)),
        "largest_file_mb": round(max(sizes)),
        "peak_resident_mb": round(int(output.split()[-1]) * 1024 / 1e6),
    }


def measure_memory(args: argparse.Namespace) -> Iterator[Row]:
    tensors = dict(mg.load("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu").tensors)
    blocks = {name: tensor for name, tensor in tensors.items() if ".layers." in name}
    rest = {name: tensor for name, tensor in tensors.items() if name not in blocks}
    size, rest_size = (sum(t.nbytes for t in part.values()) for part in (tensors, rest))
    for times, files in ((1, 1), (10, 13), (10, 1)):
        copies = math.ceil((times * size - rest_size) / (size - rest_size))
        with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
            model, quantized, converted = (Path(scratch, name) for name in "mqc")
            write_shards(model, rest, blocks, copies, files)
            yield {"times_the_model": times, **peak_of("quantize", model, quantized)}
            yield {"times_the_model": times, **peak_of("convert", quantized, converted)}


def random_layer(format_name: str, n: int, k: int) -> dict[str, HostArray]:
    random, groups = np.random.default_rng(n + k), k // GROUP

    def words(*shape: int) -> HostArray:
        return random.integers(0, 1 << 32, shape, np.uint32).view(np.int32)

    scales = random.uniform(0.001, 0.01, (groups, n)).astype(np.float16)
    zeros = words(groups, n // 8) & 0x77777777  # All ones would look like damage in GPTQ.
    if format_name == "gptq":
        index = np.arange(k, dtype=np.int32) // GROUP
        return {"qweight": words(k // 8, n), "scales": scales, "qzeros": zeros, "g_idx": index}
    if format_name == "awq":
        return {"qweight": words(k, n // 8), "scales": scales, "qzeros": zeros}
    return {
        "weight_packed": words(n, k // 8),
        "weight_scale": scales.T.copy(),
        "weight_zero_point": zeros.T.copy(),
        "weight_shape": np.array([n, k]),
    }


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    """The least time that `work` takes, without that of freeing its result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        del result
    return min(times)


def time_loading(folder: Path, device: str, repeats: int) -> Row:
    files = sorted(folder.glob("*.safetensors"))
    buffer = bytearray(1 << 24)

    def read_into_one_buffer() -> None:
        for file in files:
            with file.open("rb", buffering=0) as stream:
                while stream.readinto(buffer):
                    pass

    def host_part() -> None:
        for layer in mg.load(folder, device=device).layers.values():
            layer.decode()

    # This also starts CUDA and loads its kernels, which a process does only once.
    checkpoint = mg.load(folder, device=device)
    on_gpu, on_cpu = (checkpoint.read("0.k_proj", place) for place in (device, "cpu"))
    np.testing.assert_array_equal(on_gpu.dequantize(), on_cpu.dequantize())

    read = best_seconds(lambda: [np.fromfile(file, np.uint8) for file in files], repeats)
    load = best_seconds(lambda: dict(mg.load(folder, device=device)), repeats)
    return {
        "gigabytes": sum(file.stat().st_size for file in files) / 1e9,
        "read_s": read,
        "load_s": load,
        "load_over_read": load / read,
        "load_host_part_s": best_seconds(host_part, 1),
        "read_into_one_buffer_s": best_seconds(read_into_one_buffer, 1),
    }


def measure_loading(args: argparse.Namespace) -> Iterator[Row]:
    gpu = None if args.device == "cpu" else native().device_properties(0)["name"]
    for format_name in args.formats:
        block = {
            f"{name}.{part}": tensor
            for name, shape in LLAMA_BLOCK.items()
            for part, tensor in random_layer(format_name, *shape).items()
        }
        copies = math.ceil(args.gigabytes * 1e9 / sum(t.nbytes for t in block.values()))
        with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
            folder = Path(scratch, "model")
            write_shards(folder, {}, block, copies, min(copies, 4))
            config = {"quantization_config": {"quant_method": format_name, **CONFIGS[format_name]}}
            (folder / "config.json").write_text(json.dumps(config))
            figures = time_loading(folder, args.device, args.repeats)
        yield {"gpu": gpu, "format": format_name, **figures}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("measurement", choices=("memory", "loading"))
    add("--out", type=Path, default=RESULTS, help="the folder for the table, which is replaced")
    add(
        "--scratch", type=Path, help="where the synthetic models go (default: the temporary folder)"
    )
    add("--formats", nargs="+", choices=list(CONFIGS), default=list(CONFIGS), help="for loading")
    add("--gigabytes", type=float, default=4, help="for loading (default: 4)")
    add("--repeats", type=int, default=2, help="for loading; the best counts (default: 2)")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="for loading")
    args = parser.parse_args()
    measurements = {"memory": (MEMORY, measure_memory), "loading": (LOADING, measure_loading)}
    table, measure = measurements[args.measurement]
    table.write(args.out)
    for row in measure(args):
        table.append(args.out, [row])
    print(table.path(args.out).read_text(), end="")
