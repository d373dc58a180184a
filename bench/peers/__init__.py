"""The libraries that mixgemm is compared with, and the floor that none of them can pass."""

_HUMMING = ("humming", "humming_pdl")
_PEERS = {  # the names of functions in kernels.py
    "w4a16": ("cublas", "marlin", "machete", "tinygemm", *_HUMMING),
    "w8a16": ("cublas", "marlin", "machete", *_HUMMING),
    "w8a8": ("cublas", "cutlass_int8", *_HUMMING),
    "w4a8": ("cublas", "marlin", *_HUMMING),
}
_MAX_TOKENS = {"tinygemm": 32}  # its time grows with every token


def peers_of(format: str, m: int) -> list[str]:
    return [name for name in _PEERS[format] if m <= _MAX_TOKENS.get(name, m)]
