"""Rows of narrow fields as bit streams, which hold field i at bit i * bits, low bits first.

Eight fields fill `bits` bytes, so each of the eight lies at a fixed place in its run.
"""

import numpy as np

from mixgemm.arrays import HostArray


def pack_rows(fields: HostArray, bits: int) -> HostArray:
    """From uint8, or from int8 in two's complement. Rows are padded with zeros to a whole byte."""
    if fields.dtype == np.int8:
        fields = fields.view(np.uint8) & np.uint8((1 << bits) - 1)
    if bits == 8:
        return fields
    rows, count = fields.shape
    if bits == 4:
        streams = fields[:, 0::2].copy()
        streams[:, : count // 2] |= fields[:, 1::2] << 4
        return streams
    runs = np.pad(fields, ((0, 0), (0, -count % 8))).reshape(rows, -1, 8)
    data = np.zeros((*runs.shape[:2], bits), np.uint8)
    for place in range(8):
        byte, shift = divmod(place * bits, 8)
        data[..., byte] |= runs[..., place] << shift
        if shift + bits > 8:
            data[..., byte + 1] |= runs[..., place] >> (8 - shift)
    return data.reshape(rows, -1)[:, : -(-count * bits // 8)]


def unpack_rows(streams: HostArray, bits: int, count: int, dtype: str = "uint8") -> HostArray:
    """The first `count` fields of each row's bit stream, as uint8 or as int8."""
    fields = _unsigned_fields(np.ascontiguousarray(streams).view(np.uint8), bits, count)
    if dtype == "uint8":
        return fields
    signed: HostArray = (fields << (8 - bits)).view(np.int8) >> (8 - bits)
    return signed


def _unsigned_fields(data: HostArray, bits: int, count: int) -> HostArray:
    if bits == 8:
        return data[:, :count].copy()
    if bits == 4:
        pairs = data.astype("<u2")
        pairs |= pairs << 4
        pairs &= 0x0F0F
        return pairs.view(np.uint8)[:, :count]
    rows, runs = len(data), -(-count // 8)
    data = data[:, : runs * bits]
    data = np.pad(data, ((0, 0), (0, runs * bits - data.shape[1]))).reshape(rows, runs, bits)
    fields = np.empty((rows, runs, 8), np.uint8)
    for place in range(8):
        byte, shift = divmod(place * bits, 8)
        fields[..., place] = data[..., byte] >> shift
        if shift + bits > 8:
            fields[..., place] |= data[..., byte + 1] << (8 - shift)
    fields &= (1 << bits) - 1
    return fields.reshape(rows, -1)[:, :count]
