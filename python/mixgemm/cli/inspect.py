"""List a checkpoint's layers, formats and sizes, reading only its headers."""

import argparse
import math

from tqdm import tqdm

from mixgemm.checkpoints.messages import printable
from mixgemm.cli.sources import add_source_arguments, load_source

_WIDEST_COLUMN = 100  # One long name must not pad every row.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser, "checkpoint")


def _size(nbytes: int) -> str:
    return f"{nbytes} B" if nbytes < 1000 else str(tqdm.format_sizeof(nbytes, "B"))


def _dimensions(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def run(args: argparse.Namespace) -> None:
    checkpoint = load_source(args)
    layers, tensors = checkpoint.layers, checkpoint.tensors.stored
    rows: list[tuple[str, ...]] = [("name", "format", "shape", "bits", "group", "size")]
    for name, layer in layers.items():
        shape, group = _dimensions(layer.shape), str(layer.group_size or "channel")
        rows.append((name, layer.format, shape, str(layer.bits), group, _size(layer.nbytes)))
    for name, tensor in tensors.items():
        shape = _dimensions(tensor.shape)
        rows.append((name, tensor.dtype.name, shape, "", "", _size(tensor.nbytes)))
    rows = [(printable(row[0]), *row[1:]) for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())

    layer_bytes = sum(layer.nbytes for layer in layers.values())
    weights = sum(math.prod(layer.shape) for layer in layers.values())
    density = f", {8 * layer_bytes / weights:.2f} bits per weight" if weights else ""
    print(f"\nformat: {checkpoint.format}")
    print(f"quantized layers: {len(layers)}, {_size(layer_bytes)}{density}")
    if modes := sorted({layer.quantize_input for layer in layers.values()} - {None}, key=str):
        print(f"asks for quantize_input: {', '.join(map(str, modes))}")
    print(f"other tensors: {len(tensors)}, {_size(sum(t.nbytes for t in tensors.values()))}")
