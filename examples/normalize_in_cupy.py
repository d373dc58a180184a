"""Call mixgemm's normalization from a CuPy kernel of your own. Needs CuPy and a GPU.

One block takes one token through int8 projections to Q, K and V, a thread for each channel, and
normalizes all three without their sums ever leaving the registers.
"""

import cupy
import numpy as np

import mixgemm as mg

WIDTH = 256
SOURCE = r"""
#include <mixgemm/normalize.cuh>

constexpr int kWarps = WIDTH / 32;
constexpr int kWords = WIDTH / 4;  // __dp4a takes four int8 values at a time

extern "C" __global__ void project(const int* x, const int* weights, signed char* qkv,
                                   signed char* mixed) {
  __shared__ int scratch[kWarps];
  const int token = blockIdx.x, channel = threadIdx.x;

  int total = 0;
  for (int part = 0; part < 3; ++part) {
    const int* row = weights + (part * WIDTH + channel) * kWords;
    int sum = 0;
    for (int i = 0; i < kWords; ++i) sum = __dp4a(x[token * kWords + i], row[i], sum);
    qkv[(token * 3 + part) * WIDTH + channel] =
        mixgemm::adaptive_qkv_normalize<kWarps>(sum, channel, scratch);
    total += sum;
  }
  mixed[token * WIDTH + channel] =
      mixgemm::adaptive_layer_normalize<kWarps>(total, channel, scratch);
}
"""


def main(tokens: int = 64) -> None:
    random = np.random.default_rng(0)
    x = random.integers(-127, 128, (tokens, WIDTH), np.int8)
    weights = random.integers(-127, 128, (3 * WIDTH, WIDTH), np.int8)

    options = ("-std=c++17", f"-I{mg.get_include()}", f"-DWIDTH={WIDTH}")
    project = cupy.RawKernel(SOURCE, "project", options)
    qkv, mixed = cupy.empty((tokens, 3 * WIDTH), np.int8), cupy.empty((tokens, WIDTH), np.int8)
    project((tokens,), (WIDTH,), (cupy.asarray(x), cupy.asarray(weights), qkv, mixed))

    sums = mg.int8_matmul(x, weights)
    total = sums.reshape(tokens, 3, WIDTH).sum(axis=1, dtype=np.int32)
    np.testing.assert_array_equal(qkv.get(), mg.adaptive_normalize(sums, segments=[WIDTH] * 3))
    np.testing.assert_array_equal(mixed.get(), mg.adaptive_normalize(total))
    print(f"{tokens} tokens: the kernel gives the same bits as adaptive_normalize")


if __name__ == "__main__":
    main()
