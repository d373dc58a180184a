"""Say what was built, and which GPUs are usable."""

import argparse
from collections import Counter

import mixgemm
from mixgemm.arrays import native
from mixgemm.arrays.devices import driver_problem, gpu_problem


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> None:
    print(f"mixgemm  {mixgemm.__version__}, in {mixgemm.__path__[0]}")
    try:
        module = native()
    except ImportError:
        print("built    the CPU backend only")
    else:
        families = Counter(kernel["family"] for kernel in module.gemm_kernels())
        kernels = ", ".join(f"{count} {family}" for family, count in sorted(families.items()))
        print(f"built    with CUDA {_dotted(module.runtime_version())}; kernels: {kernels or 0}")
        if driver := module.driver_version():
            print(f"driver   supports CUDA {_dotted(driver)}")
    if problem := driver_problem():
        print(f"GPU      none usable: {problem}")
        return
    for device in range(native().device_count()):
        print(f"cuda:{device:<3} {gpu_problem(device) or _describe(device)}")


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def _describe(device: int) -> str:
    gpu = native().device_properties(device)
    return (
        f"{gpu['name']}, {gpu['sms']} SMs, {gpu['memory_bytes'] / 2**30:.0f} GiB; "
        f"usable, with the features of sm_{gpu['arch']}"
    )
