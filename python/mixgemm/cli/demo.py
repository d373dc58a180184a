"""Quantize a layer, multiply by it, and print the backend, tile, error and time."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")


def run(args: argparse.Namespace) -> None:
    import numpy as np

    import mixgemm as mg

    rng = np.random.default_rng(0)
    qw = mg.quantize(rng.standard_normal((2048, 1536), np.float32), device=args.device)
    x = rng.standard_normal((1, 1536)).astype(np.float16)
    exact = x.astype(np.float64) @ qw.dequantize().T
    print(qw, np.linalg.norm(mg.linear(x, qw) - exact) / np.linalg.norm(exact))
