"""GPTQ checkpoints, as AutoGPTQ and GPTQModel write them."""

import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mixgemm.arrays import HostArray
from mixgemm.checkpoints.bit_streams import PackedCodes
from mixgemm.checkpoints.config import Settings
from mixgemm.checkpoints.known_settings import check_gptq_or_awq
from mixgemm.checkpoints.patterns import Patterns
from mixgemm.checkpoints.stored import (
    FLOAT_TYPES,
    INDEX_TYPES,
    WORD_TYPES,
    Layer,
    StoredTensor,
    ceil_div,
    grouping,
    scattered_groups,
    sibling,
)
from mixgemm.weights.bit_streams import unpack_rows


def layer_names(tensors: Mapping[str, StoredTensor]) -> list[str]:
    return [name.removesuffix(".qweight") for name in tensors if name.endswith(".qweight")]


def read_layers(tensors: Mapping[str, StoredTensor], settings: Settings) -> dict[str, Layer]:
    # GPTQModel takes "version" for another name of "format". Other tools put their release there.
    if str(version := settings.values.get("version", "")).startswith(("gptq", "marlin", "bitblas")):
        settings = Settings(settings.file, {"format": version, **settings.values})
    settings.choice("format", ("gptq", "gptq_v2"), "gptq")
    return {name: read_layer(name, tensors, own) for name, own in layer_settings(tensors, settings)}


def layer_settings(
    tensors: Mapping[str, StoredTensor], settings: Settings
) -> Iterator[tuple[str, Settings]]:
    """Applies `dynamic`: an exclusion beats every other rule, and otherwise the first wins."""
    check_gptq_or_awq(settings)
    dynamic = settings.get("dynamic", dict, {})
    rules = list(dynamic)
    patterns = Patterns((re.sub("^[-+]:", "", rule) for rule in rules), settings, "dynamic rule")
    for name in layer_names(tensors):
        matches = [rules[index] for index in patterns.matching(name)]
        if exclusions := [rule for rule in matches if rule.startswith("-:")]:
            cause = f"is quantized, but dynamic rule {exclusions[0]!r} excludes its layer"
            raise tensors[f"{name}.qweight"].error(cause)
        given = dynamic[matches[0]] if matches else {}
        overrides = Settings.parse(settings.file, given, f"the dynamic rule for {name!r}")
        check_gptq_or_awq(overrides)
        yield name, settings.overridden(overrides)


def read_layer(name: str, tensors: Mapping[str, StoredTensor], settings: Settings) -> Layer:
    codes = tensors[f"{name}.qweight"]
    bits = settings.choice("bits", (2, 3, 4, 8))
    version = settings.choice("format", ("gptq", "gptq_v2"), "gptq")
    settings.choice("pack_dtype", ("int32", "torch.int32"), "int32")
    scales = sibling(tensors, codes, f"{name}.scales")
    zeros = sibling(tensors, codes, f"{name}.qzeros")
    index = tensors.get(f"{name}.g_idx")

    words, n = codes.matrix_shape()
    k = index.shape[0] if index and len(index.shape) == 1 else words * 32 // bits
    stated_size = settings.get("group_size", int, -1)
    group_size, groups = grouping(codes, k, stated_size)
    given = f"GPTQ with bits={bits}, group_size={stated_size} and K={k}"
    codes.expect(WORD_TYPES, (ceil_div(k * bits, 32), n), given=given)
    scales.expect(FLOAT_TYPES, (groups, n), given=given)
    zeros.expect(WORD_TYPES, (groups, ceil_div(n * bits, 32)), given=given)
    if index:
        index.expect(INDEX_TYPES, (k,), given=given)
    elif groups > 1 and settings.get("desc_act", bool, False):
        sibling(tensors, codes, f"{name}.g_idx")
    symmetric = settings.get("sym", bool, False)
    borrows = _written_by_gptqmodel(settings)

    def decode() -> dict[str, Any]:
        if version == "gptq_v2":
            zero_points = unpack_rows(zeros.view(), bits, n)
        else:
            zero_points = _version_1_zeros(zeros, bits, n, borrows)
        if symmetric and (zero_points != 1 << (bits - 1)).any():
            _warn(zeros, f"sym is set, yet read as {version} they are not all {1 << (bits - 1)}")
        return {
            "codes": PackedCodes(codes.view(), "columns", bits, (n, k)),
            "bits": bits,
            "scales": scales.view().T,
            "zeros": zero_points.T,
            "group_index": scattered_groups(index, group_size, k),
        }

    parts = [part for part in (codes, scales, zeros, index) if part]
    return Layer(version, (n, k), bits, group_size, parts, decode)


def _written_by_gptqmodel(settings: Settings) -> bool:
    """Whether the writer is one that keeps zeros of 0 recoverable: GPTQModel 0.9 or later."""
    tools = str(settings.section("meta").values.get("quantizer", "")).lower()
    match = re.search(r"gptqmodel:\s*(\d{1,9})\.(\d{1,9})", tools)
    return match is not None and (int(match[1]), int(match[2])) >= (0, 9)


def _version_1_zeros(zeros: StoredTensor, bits: int, n: int, borrows: bool) -> HostArray:
    """Version 1 stores zero - 1, and writers differ where that is -1: an all-ones field.

    GPTQModel borrows from the next field, which can be undone. AutoGPTQ sets the rest of the
    word to ones, which cannot; its reader then takes each such field as 2 ** bits.
    """
    words, ones = zeros.view().view(np.uint32), (1 << bits) - 1
    fields = unpack_rows(words, bits, n)
    if fields.max() < ones:
        return fields + np.uint8(1)
    if not borrows:
        count = f"{np.count_nonzero(fields == ones)} of them are stored as all ones"
        if bits == 3 or _ones_run_to_word_ends(words, bits):
            _warn(zeros, f"{count}, as AutoGPTQ leaves those that it loses; requantize the model")
            return fields.astype(np.float32) + 1
        _warn(zeros, f"{count}, and the config names no writer; reading them as GPTQModel's")
    if bits == 3:
        return (fields + np.uint8(1)) & np.uint8(ones)
    return unpack_rows(words + np.uint32(0xFFFFFFFF // ones), bits, n)


def _ones_run_to_word_ends(words: HostArray, bits: int) -> bool:
    is_ones = unpack_rows(words.reshape(-1, 1), bits, 32 // bits) == (1 << bits) - 1
    return bool((is_ones[:, 1:] >= is_ones[:, :-1]).all())


def _warn(zeros: StoredTensor, cause: str) -> None:
    warnings.warn(str(zeros.error(f"has zero points that look damaged: {cause}")), stacklevel=2)
