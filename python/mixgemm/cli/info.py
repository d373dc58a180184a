"""Say what is prebuilt, what compiles the other kernels, and which GPUs are usable."""

import argparse
from collections import Counter

import mixgemm
from mixgemm.arrays import native
from mixgemm.arrays.devices import driver_problem, gpu_problem
from mixgemm.catalog.kernels import all_kernels
from mixgemm.compiler import cache
from mixgemm.compiler.machine_code import compiler
from mixgemm.gpu.kernels import prebuilt


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kernels", action="store_true", help="name each prebuilt kernel")


def run(args: argparse.Namespace) -> None:
    print(f"mixgemm  {mixgemm.__version__}, in {mixgemm.__path__[0]}")
    try:
        module = native()
    except ImportError:
        print("built    the CPU backend only")
    else:
        families = Counter(name.partition("_")[0] for name in prebuilt())
        kernels = ", ".join(f"{count} {family}" for family, count in sorted(families.items()))
        print(f"built    with CUDA {_dotted(module.runtime_version())}")
        print(f"prebuilt {len(prebuilt())} of {len(all_kernels())} kernels: {kernels or 'none'}")
        if args.kernels:
            print(*(f"{'':9}{name}" for name in sorted(prebuilt())), sep="\n")
        _print_compiler_and_cache()
        if driver := module.driver_version():
            print(f"driver   supports CUDA {_dotted(driver)}")
    if problem := driver_problem():
        print(f"GPU      none usable: {problem}")
        return
    for device in range(native().device_count()):
        print(f"cuda:{device:<3} {gpu_problem(device) or _describe(device)}")


def _print_compiler_and_cache() -> None:
    try:
        print(f"compiler {compiler().name}, from {compiler().path}")
    except OSError as error:
        print(f"compiler none, so only prebuilt kernels run: {error}")
    sizes = [status.st_size for status in cache.entries().values()]
    used = f"{sum(sizes) / 2**20:.1f} of {cache.max_bytes() >> 20} MB"
    print(f"cache    {cache.folder()}: {len(sizes)} kernels, {used}")


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def _describe(device: int) -> str:
    gpu = native().device_properties(device)
    return (
        f"{gpu['name']}, {gpu['sms']} SMs, {gpu['memory_bytes'] / 2**30:.0f} GiB; "
        f"usable, with the features of sm_{gpu['arch']}"
    )
