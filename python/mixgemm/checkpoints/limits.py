"""Limits on what a file may claim. docs/checkpoints.md states them."""

HEADER_BYTES = 100_000_000  # This is safetensors' own limit. GGUF and JSON files share it.
NESTING = 64
DIMENSIONS = 32  # NumPy 1 allows no more.
EXPERTS = 4096  # In one stacked tensor.

GGUF_TENSORS = 1 << 18
GGUF_ENTRIES = 1 << 16  # Each array inside another array counts as an entry.
GGUF_ARRAY_ITEMS = 3_000_000
GGUF_TOTAL_ITEMS = 8_000_000
