"""Keeps the module paths of earlier releases importable, because pickles name them."""

import importlib
import sys
from types import ModuleType

# A released path, and the modules that now hold its names. A package comes before its modules.
_MOVED = {
    "formats": ["checkpoints"],
    "formats.checkpoint": ["checkpoints.checkpoint"],
    "formats.writer": ["checkpoints.writer", "checkpoints"],
    "integer": [
        "arrays.quantized_activations",
        "ops.activation_quantization",
        "ops.int8_matmul",
        "ops.normalization",
    ],
    "integer.activations": ["arrays.quantized_activations", "ops.activation_quantization"],
    "integer.matmul": ["ops.int8_matmul"],
    "integer.normalization": ["ops.normalization"],
    "product": ["ops.linear"],
    "quantization": ["ops.quantization"],
    "weight": ["weights.weight"],
}


def register() -> None:
    for path, homes in _MOVED.items():
        alias = sys.modules[f"mixgemm.{path}"] = ModuleType(f"mixgemm.{path}")
        for home in homes:
            names = vars(importlib.import_module(f"mixgemm.{home}"))
            vars(alias).update({name: names[name] for name in names if not name.startswith("__")})
        package, _, name = alias.__name__.rpartition(".")
        setattr(sys.modules[package], name, alias)
