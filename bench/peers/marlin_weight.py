"""A `CodedWeight` as Marlin's dense and mixture-of-experts kernels take it."""

import torch
from torch import Tensor

from bench.harness.coded_weights import FP8, CodedWeight, pack_bits
from bench.harness.formats import WeightFormat
from bench.harness.weights import DTYPE

# The fields of vLLM's ScalarType identifier, above its count of exponent bits.
_MANTISSA, _SIGNED, _BIAS, _FINITE, _NAN_STYLE = (1 << bit for bit in (8, 16, 17, 49, 50))


def _type_id(format: WeightFormat) -> int:
    return {
        "int": 4 * _MANTISSA + (0 if format.zero_points else 8) * _BIAS + _NAN_STYLE,
        "e2m1": 2 + _MANTISSA + _SIGNED + _FINITE,
        "e4m3": 4 + 3 * _MANTISSA + _SIGNED + _FINITE + 2 * _NAN_STYLE,
    }[format.code_type]


class MarlinWeight:
    """Marlin widens float codes by shifting their bits, so the scales carry the exponent's bias."""

    def __init__(self, w: CodedWeight) -> None:
        def interleave(table: Tensor, *shape: int) -> Tensor:
            """Transposes each run of channels, seen as `shape`, into the order of the lanes."""
            runs = table.reshape(-1, *shape).transpose(1, 2)
            return runs.reshape(*w.experts, -1, w.n).contiguous()

        bits, device = w.format.bits, w.codes.device
        repacked = [
            torch.ops._C.gptq_marlin_repack(matrix.t().contiguous(), w.k, w.n, bits, False)
            for matrix in w.packed().view(-1, w.n, w.k * bits // 32)
        ]
        self.weight = torch.stack(repacked) if w.experts else repacked[0]
        self.zeros = self.factor = None
        scales = interleave(w.channel_scales().mT, *((8, 8) if w.group < w.k else (4, 4, 2)))
        if w.format.scale_type == "float8_e8m0fnu":
            self.scales = interleave(scales, 2, 2).to(w.scale_type)
        elif w.scale_type == FP8:  # Marlin reads these bytes as unsigned E5M3.
            halves = (interleave(scales, 2, 2) * 2**7).half()
            self.scales = (halves.view(torch.int16) >> 7).to(torch.uint8).view(FP8)
            self.factor = torch.tensor([w.factor * 2.0**119], device=device)
        else:
            self.scales = (scales * (2.0**120 if w.format.code_type == "e4m3" else 1)).to(DTYPE)
        if w.zeros is not None:
            self.zeros = pack_bits(interleave(interleave(w.zeros.mT, 8, 8), 4, 2), bits)
        self.type_id = _type_id(w.format)
        sms = torch.cuda.get_device_properties(0).multi_processor_count
        self.locks = torch.zeros(4 * sms, dtype=torch.int32, device=device)
