"""Run an integer-only transformer block, in which every projection is one fused kernel.

Weights and activations are int8 throughout: each product is normalized back to int8 as it is
stored. The block runs with NumPy, and again on the GPU if CuPy has one, which gives the same bits.
"""

from types import ModuleType
from typing import Any

import numpy as np

import mixgemm as mg

TOKENS, WIDTH, HIDDEN = 64, 256, 1024
SHIFT = 10  # brings a sum of products to the size of the int8 residual that joins it
SHAPES = {
    "qkv": (3 * WIDTH, WIDTH),
    "out": (WIDTH, WIDTH),
    "up": (HIDDEN, WIDTH),
    "down": (WIDTH, HIDDEN),
    "out_bias": (WIDTH,),
    "down_bias": (WIDTH,),
}


def attend(xp: ModuleType, q: Any, k: Any, v: Any) -> Any:
    """One causal head, with powers of two standing in for the softmax's exponentials."""
    scores = mg.int8_matmul(q, k) >> 12
    scores = xp.where(xp.tri(len(q), dtype=bool), scores, scores.min() - 7)
    halvings = xp.minimum(scores.max(axis=1, keepdims=True) - scores, 7)
    return mg.int8_matmul((127 >> halvings).astype(np.int8), v.T, normalize=True)


def block(xp: ModuleType, x: Any, w: dict[str, Any]) -> Any:
    qkv = mg.int8_matmul(x, w["qkv"], normalize=True, segments=[WIDTH] * 3)
    heard = attend(xp, *xp.split(qkv, 3, axis=1))
    x = mg.int8_matmul(heard, w["out"], normalize=True, shift=SHIFT, residual=x, bias=w["out_bias"])
    hidden = xp.maximum(mg.int8_matmul(x, w["up"], normalize=True), np.int8(0))
    return mg.int8_matmul(
        hidden, w["down"], normalize=True, shift=SHIFT, residual=x, bias=w["down_bias"]
    )


def usable_cupy() -> ModuleType | None:
    try:
        import cupy

        return cupy if cupy.cuda.runtime.getDeviceCount() else None
    except (ImportError, RuntimeError):
        return None


def main() -> None:
    random = np.random.default_rng(0)
    x = random.integers(-127, 128, (TOKENS, WIDTH), np.int8)
    weights = {name: random.integers(-32, 33, shape, np.int8) for name, shape in SHAPES.items()}

    y = block(np, x, weights)
    print(f"CPU: {y.dtype} {y.shape}, the last token begins {y[-1, :8]}")
    if cupy := usable_cupy():
        on_gpu = {name: cupy.asarray(weight) for name, weight in weights.items()}
        np.testing.assert_array_equal(block(cupy, cupy.asarray(x), on_gpu).get(), y)
        print("GPU: the same bits")


if __name__ == "__main__":
    main()
