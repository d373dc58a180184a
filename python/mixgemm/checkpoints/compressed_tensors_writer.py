"""Writing compressed-tensors checkpoints, which vLLM and transformers load without mixgemm."""

import json
import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mixgemm.arrays import FLOAT8_TYPES, NUMPY, Array, HostArray
from mixgemm.checkpoints import compressed_floats_writer
from mixgemm.checkpoints.writer import CheckpointWriter
from mixgemm.weights.bit_streams import pack_rows
from mixgemm.weights.plain import PlainWeight
from mixgemm.weights.weight import QuantizedWeight, plain_on_host

# A source's scales for its activations would contradict a config that quantizes only weights.
_ACTIVATION_TENSORS = (".input_scale", ".input_zero_point")


class CompressedTensorsWriter(CheckpointWriter):
    """Keeps every value, and refuses a weight that the format cannot hold.

    A reader matches the config against its own names for the layers, which `aliases` supplies.
    """

    def __init__(
        self, *args: Any, aliases: Mapping[str, Sequence[str]] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._aliases = aliases or {}
        if self.is_file:
            raise ValueError(f"{self.path}: compressed-tensors needs a folder, for its config.json")
        self._layers_by_scheme: dict[str, list[str]] = defaultdict(list)
        self._float_layers = {"lm_head"}  # A tied head has no tensor of its own.
        self._global_scales: dict[str, float] = {}

    def add_weight(self, name: str, weight: QuantizedWeight) -> None:
        try:
            plain = plain_on_host(weight)
            if plain.group_index is not None:
                raise ValueError(
                    "its groups are reordered (act-order), which the format has dropped"
                )
            if plain.code_type == "int":
                scheme, tensors = _encode(_as_4_or_8_bits(plain).arguments())
            else:
                scheme, tensors = compressed_floats_writer.encode(plain)
        except ValueError as error:
            raise ValueError(f"compressed-tensors cannot hold {name!r}: {error}") from error
        self._add({f"{name}.{part}": tensor for part, tensor in tensors.items()})
        self._layers_by_scheme[json.dumps(scheme)].append(name)
        if "weight_global_scale" in tensors:
            self._check_merging(name, tensors["weight_global_scale"].item())

    def add_tensor(self, name: str, tensor: Array) -> None:
        if name.endswith(".weight") and tensor.ndim == 2:
            self._float_layers.add(name.removesuffix(".weight"))
        if not name.endswith(_ACTIVATION_TENSORS):
            super().add_tensor(name, tensor)

    def _check_merging(self, name: str, global_scale: float) -> None:
        first = compressed_floats_writer.merged_layers(name)[0]
        if self._global_scales.setdefault(first, global_scale) != global_scale:
            warnings.warn(
                "projections that vLLM merges have different NVFP4 global scales, which its own "
                "kernels get wrong; mixgemm quantize --to compressed-tensors makes them share one",
                stacklevel=2,
            )

    def _metadata(self) -> dict[str, str]:
        return {"format": "pt"}

    def _quantization_config(self) -> dict[str, Any]:
        """The commonest scheme targets every linear layer, and the others name theirs."""
        schemes = sorted(self._layers_by_scheme.items(), key=lambda item: -len(item[1]))
        groups = {}
        for index, (scheme, names) in enumerate(schemes):
            embeddings = [name for name in names if "embed" in name.rpartition(".")[2]]
            targets = self._with_aliases(names if index else ["Linear", *embeddings])
            groups[f"group_{index}"] = {"targets": targets, **json.loads(scheme)}
        left = sorted(self._float_layers.difference(*self._layers_by_scheme.values()))
        formats = {group["format"] for group in groups.values()}
        return {
            "quant_method": "compressed-tensors",
            "format": formats.pop() if len(formats) == 1 else "mixed-precision",
            "quantization_status": "compressed",
            "config_groups": groups,
            "ignore": self._with_aliases(left),
        }

    def _with_aliases(self, names: Iterable[str]) -> list[str]:
        every = (each for name in names for each in (name, *self._aliases.get(name, ())))
        return list(dict.fromkeys(every))


def _as_4_or_8_bits(plain: PlainWeight) -> PlainWeight:
    """The same values in the widths and scale types that the format's kernels read."""
    plain, bits = plain.with_one_level(NUMPY), 4 if plain.bits <= 4 else 8
    if plain.scales is not None and plain.scales.dtype.name in FLOAT8_TYPES:
        plain = replace(plain, scales=plain.scales.astype(np.float32))
    # Without zero points, the codes move to the middle of the wider range.
    shift = (1 << bits - 1) - (1 << plain.bits - 1) if plain.zeros is None else 0
    return replace(plain, codes=plain.codes + np.uint8(shift), bits=bits)


def _encode(plain: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, HostArray]]:
    """A layer's scheme and tensors. The format's bias on codes and zeros cancels ours."""
    if plain["offsets"] is not None:
        raise ValueError("its groups have offsets")
    codes, bits, scales, zeros = (plain[key] for key in ("codes", "bits", "scales", "zeros"))
    n, k = codes.shape
    if scales is None:
        scales = np.ones((n, 1) if zeros is None else zeros.shape, np.float16)
    group_size, sources = _whole_groups(k, plain["group_size"] if scales.shape[1] > 1 else None)
    tensors = {
        "weight_packed": _words(codes, bits),
        "weight_scale": scales[:, sources],
        "weight_shape": np.array([n, k], np.int64),
    }
    symmetric = zeros is None or bool((zeros == 1 << (bits - 1)).all())
    if not symmetric:
        if not np.isin(zeros, np.arange(1 << bits)).all():
            raise ValueError(f"its zero points are not all whole numbers below {1 << bits}")
        tensors["weight_zero_point"] = _words(zeros[:, sources].T.astype(np.uint8), bits).T
    weights = {
        "type": "int",
        "num_bits": bits,
        "symmetric": symmetric,
        "strategy": "group" if group_size else "channel",
        "group_size": group_size,
    }
    return {"format": "pack-quantized", "weights": weights}, tensors


def _whole_groups(k: int, group_size: int | None) -> tuple[int | None, HostArray]:
    """The format has no short last group, so groups are split until they divide K.

    Returns their size, and the original group behind each.
    """
    if group_size is None:
        return None, np.zeros(1, int)
    size = math.gcd(k, group_size)
    if size % 16:
        raise ValueError(f"its K of {k} is no multiple of 16, so its last group is short")
    return size, np.arange(0, k, size) // group_size


def _words(codes: HostArray, bits: int) -> HostArray:
    streams = pack_rows(codes, bits)
    padded = np.pad(streams, ((0, 0), (0, -streams.shape[1] % 4)))
    return np.ascontiguousarray(padded).view("<i4")
