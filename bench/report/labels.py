"""What the docs call the things that the data files name."""

MODES = {"chained_us": "chained", "isolated_us": "isolated"}
SCALE_MODES = {
    "channel": "per channel",
    "g128": "groups of 128",
    "g128_zeros": "128, zero points",
    "g32": "groups of 32",
    "g32_zeros": "32, zero points",
}
CONTENDERS = {
    "16x128x64": "<16,128,64>",
    "8x128x64": "<8,128,64>",
    "split_k": "<16,128,64>, split-K",
    "narrower": "narrower, unsplit",
    "automatic": "automatic",
    "floor": "floor",
}
VARIANTS = {
    "fp16": "float16",
    "zeros": "zero points",
    "act_order": "act-order",
    "float32": "float32 scales",
    "invariant": "batch-invariant",
    "block128": "block-128 scales",
}
