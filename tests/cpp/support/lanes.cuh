// Runs an instruction once in every lane, on operands from the host.
#pragma once

#include <bit>
#include <random>

#include "arch/launch.h"
#include "support/device_array.h"

namespace mixgemm::test {

struct Operands {
  Word4 a, b, c;
};

struct Arrays {
  const Operands* operands;
  Word4* results;
};

template <class Instruction>
__global__ void apply(Arrays arrays) {
  const int i = blockIdx.x * 32 + threadIdx.x;
  arrays.results[i] = Instruction()(arrays.operands[i]);
}

// Gives each lane its operands, in blocks of one warp.
template <class Instruction>
std::vector<Word4> run(const std::vector<Operands>& lanes) {
  const DeviceArray operands(lanes);
  const DeviceArray<Word4> results(lanes.size());
  const unsigned warps = lanes.size() / 32;
  arch::launch<apply<Instruction>>(
      {.grid = {warps}, .threads = 32, .shared_bytes = 3 * 32 * sizeof(Word4)},
      Arrays{operands.data(), results.data()});
  return results.to_host();
}

inline std::vector<Operands> random_operands(int lanes) {
  std::mt19937 random;
  std::vector<Operands> operands(lanes);
  for (Operands& lane : operands) {
    for (int i = 0; i < 4; ++i) lane.a[i] = random(), lane.b[i] = random(), lane.c[i] = random();
  }
  return operands;
}

inline uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }
inline float float_of(uint32_t bits) { return std::bit_cast<float>(bits); }

}  // namespace mixgemm::test
