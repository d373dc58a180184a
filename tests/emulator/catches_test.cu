// Each kernel here is run as it should be written, and then with a classic mistake.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "arch/launch.h"
#include "arch/memory.cuh"
#include "arch/mma.cuh"
#include "arch/simt.cuh"
#include "report.h"
#include "support/device_array.h"

namespace mixgemm::test {
namespace {

constexpr int kThreads = 128, kRounds = 3, kBlocks = 4;
constexpr int kVectors = kRounds * kThreads;

enum class Mistake {
  kNone,
  kNoBarrierAfterWait,
  kNoBarrierBeforeRefill,
  kWaitsForTooFew,
  kNoCommit,
  kNoWarpBarrier,
  kUnwrittenSharedMemory,
};

struct Params {
  const Word4* in;
  Word4* out;
  Mistake mistake;
};

// Reverses each round's vectors, through a pipeline of two stages.
__global__ void reverse_rounds(Params p) {
  auto* stages = reinterpret_cast<Word4(*)[kThreads]>(arch::shared_memory());
  const int thread = threadIdx.x;
  const auto request = [&](int round) {
    if (round < kRounds)
      arch::copy_async(&stages[round % 2][thread], p.in + round * kThreads + thread);
    if (p.mistake != Mistake::kNoCommit) arch::commit_copies();
  };
  request(0);
  for (int round = 0; round < kRounds; ++round) {
    request(round + 1);
    if (p.mistake == Mistake::kWaitsForTooFew)
      arch::wait_for_copies<2>();
    else
      arch::wait_for_copies<1>();
    if (p.mistake != Mistake::kNoBarrierAfterWait) arch::sync_block();
    p.out[round * kThreads + thread] = stages[round % 2][kThreads - 1 - thread];
    if (p.mistake != Mistake::kNoBarrierBeforeRefill) arch::sync_block();
  }
}

// The same result, exchanging values within each warp.
__global__ void reverse_in_warps(Params p) {
  auto* staged = reinterpret_cast<Word4*>(arch::shared_memory());
  for (int i = threadIdx.x; i < kVectors; i += kThreads) {
    if (p.mistake != Mistake::kUnwrittenSharedMemory) staged[i ^ 1] = p.in[i ^ 1 ^ (kThreads - 1)];
    if (p.mistake != Mistake::kNoWarpBarrier) arch::sync_warp();
    p.out[i] = staged[i];
  }
}

// How many of 20 schedules give a wrong result.
template <auto Kernel>
int wrong_runs(Mistake mistake) {
  std::vector<uint32_t> values(4 * kVectors), expected(values.size());
  std::iota(values.begin(), values.end(), 0);
  for (uint32_t i : values) expected[i] = i ^ 4 * (kThreads - 1);
  const DeviceArray in(values);
  int wrong = 0;
  for (int seed = 0; seed < 20; ++seed) {
    const DeviceArray<uint32_t> out(values.size());
    emulator::seed_schedule(seed);
    arch::launch<Kernel>({.threads = kThreads, .shared_bytes = kVectors * sizeof(Word4)},
                         Params{reinterpret_cast<const Word4*>(in.data()),
                                reinterpret_cast<Word4*>(out.data()), mistake});
    wrong += out.to_host() != expected;
  }
  return wrong;
}

TEST(EmulatorCatches, NothingInRightKernels) {
  EXPECT_EQ(wrong_runs<reverse_rounds>(Mistake::kNone), 0);
  EXPECT_EQ(wrong_runs<reverse_in_warps>(Mistake::kNone), 0);
}

TEST(EmulatorCatches, AMissingBarrier) {
  EXPECT_EQ(wrong_runs<reverse_rounds>(Mistake::kNoBarrierAfterWait), 20);
  EXPECT_EQ(wrong_runs<reverse_rounds>(Mistake::kNoBarrierBeforeRefill), 20);
  EXPECT_EQ(wrong_runs<reverse_in_warps>(Mistake::kNoWarpBarrier), 20);
}

TEST(EmulatorCatches, AWrongWaitCount) {
  EXPECT_EQ(wrong_runs<reverse_rounds>(Mistake::kWaitsForTooFew), 20);
  EXPECT_EQ(wrong_runs<reverse_rounds>(Mistake::kNoCommit), 20);
}

TEST(EmulatorCatches, UnwrittenSharedMemory) {
  EXPECT_EQ(wrong_runs<reverse_in_warps>(Mistake::kUnwrittenSharedMemory), 20);
}

TEST(EmulatorCatches, AnAccessPastTheEnd) {
  const DeviceArray<Word4> array(4);
  Word4* const end = array.data() + 4;
  EXPECT_REPORT("nothing", end[-1] = arch::load_streaming(end - 1));
  EXPECT_REPORT("out of bounds: access to byte 64 of 64 bytes of global", end[-1] = *end);
  EXPECT_REPORT("out of bounds: ld.global of byte 64 of 64", arch::load_streaming(end));
  EXPECT_REPORT("out of bounds: ld.global of byte -16 of 64", arch::load_streaming(end - 5));
  EXPECT_REPORT("out of bounds: cp.async of byte 64", arch::copy_async(arch::shared_memory(), end));
  EXPECT_REPORT("nothing", arch::copy_async(arch::shared_memory(), end, false));
  EXPECT_REPORT("access to byte 64 of 64 bytes of shared", arch::shared_memory()[64] = 0);
  EXPECT_REPORT("out of bounds: ldmatrix", arch::load_matrices(arch::shared_memory() + 64));
  EXPECT_THROW(arch::fill(array.data(), 0, 65, nullptr), CudaError);
}

TEST(EmulatorCatches, AMisalignedAccess) {
  const DeviceArray<uint8_t> array(64);
  uint8_t* const odd = array.data() + 8;
  EXPECT_REPORT("misaligned: cp.async of byte 8", arch::copy_async(arch::shared_memory(), odd));
  EXPECT_REPORT("misaligned: ldmatrix of byte 4", arch::load_matrices(arch::shared_memory() + 4));
  EXPECT_REPORT("misaligned access", *reinterpret_cast<Word4*>(odd) = {});
}

TEST(EmulatorCatches, Deadlock) {
  EXPECT_REPORT("deadlock", if (threadIdx.x % 2) arch::shuffle(1, 0); arch::sync_block());
  EXPECT_REPORT("deadlock", if (threadIdx.x % 2) arch::shuffle(1, 0); else arch::sync_warp());
  Int4 sums{};
  EXPECT_REPORT("mma needs a whole warp", if (threadIdx.x != 5) arch::mma_int8(sums, 0, 0, 0));
  EXPECT_REPORT("nothing", if (threadIdx.x < 32) arch::sync_block());  // Exited threads count.
}

TEST(EmulatorCatches, RelianceOnTheOrderOfBlocks) {
  std::vector<unsigned> order;
  const auto note_order = [&] {
    if (threadIdx.x == 0) order.push_back(blockIdx.x + kBlocks * blockIdx.y);
  };
  ASSERT_EQ(report(note_order, {.grid = {kBlocks, kBlocks}, .threads = 64}), "nothing");
  std::vector<unsigned> in_order(kBlocks * kBlocks);
  std::iota(in_order.begin(), in_order.end(), 0);
  EXPECT_NE(order, in_order);
  EXPECT_TRUE(std::ranges::is_permutation(order, in_order));
}

TEST(EmulatorCatches, RelianceOnTheWidthOfAWarp) {
  for (int width : {8, 16, 64, 128, 32}) {
    emulator::warp_width = width;
    std::vector<int> sums;
    const auto count_lanes = [&] {
      int sum = 1;
      for (int mask = 1; mask < arch::warp_size(); mask *= 2) sum += arch::shuffle_xor(sum, mask);
      sums.push_back(sum);
    };
    arch::launch<call<decltype(count_lanes)>>({.threads = kThreads}, count_lanes);
    EXPECT_EQ(sums, std::vector(kThreads, width));
    EXPECT_REPORT(width > 16 ? "nothing" : "beyond the warp", arch::shuffle_xor(0, 16));
  }
}

}  // namespace
}  // namespace mixgemm::test
