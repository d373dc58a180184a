"""Runs the C++ GPU tests under compute-sanitizer's four tools, and from their sm_80 PTX."""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from test_cpp import list_cases

SANITIZERS = ["racecheck", "memcheck", "initcheck", "synccheck"]
CHECKS = [*SANITIZERS, "ptx"]
PROGRESS = re.compile(r"\[( RUN|  +OK|-+\])|$")  # GoogleTest's lines that report no fault


def filters(cases, every_tile):
    """GoogleTest filters: a GEMM tile each, then one for all the other kernels."""
    tiles = [case for case in cases if case.startswith("Gemm/")]
    if not every_tile:  # a small one of each family, for float and for int8 activations
        kinds = {re.sub(r"_\d.*_", "_", tile): tile for tile in sorted(tiles, key=len)[::-1]}
        tiles = list(kinds.values())
    return [*tiles, "-Gemm/*"]


def findings(output):
    return "\n".join(line for line in output.splitlines() if not PROGRESS.match(line))[:3000]


def run(program, check, cases, seconds):
    command, environment = [program, f"--gtest_filter={cases}"], dict(os.environ)
    if check == "ptx":
        environment.update(CUDA_FORCE_PTX_JIT="1", CUDA_CACHE_DISABLE="1")
    else:
        options = ["--tool", check, "--error-exitcode", "9", "--print-limit", "3"]
        command = ["compute-sanitizer", *options, *command]
    start = time.monotonic()
    with subprocess.Popen(
        command,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,  # so that a timeout ends the sanitizer's child too
    ) as process:
        try:
            output, _ = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output = "timed out\n" + process.communicate()[0]
    # racecheck's warnings leave the exit status alone.
    clean = process.returncode == 0 and not re.search(r"SUMMARY: [1-9]", output)
    report = f"{'ok' if clean else 'FAILED'}  {check}  {cases}  {time.monotonic() - start:.0f} s"
    print(report if clean else f"{report}\n{findings(output)}", flush=True)
    return clean


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", nargs="?", default="build/bin/gpu_tests")
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=CHECKS)
    parser.add_argument("--every-tile", action="store_true", help="sanitize all, not one a family")
    parser.add_argument("--seconds", type=float, default=45, help="the limit for each process")
    args = parser.parse_args()

    program = os.path.abspath(args.program)
    cases = list(list_cases(program))
    jobs = [
        (check, chosen)
        for check in args.checks
        for chosen in filters(cases, args.every_tile or check == "ptx")
        if not (check == "ptx" and "/wgmma_" in chosen)
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda job: run(program, *job, args.seconds), jobs))
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
