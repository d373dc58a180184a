// A warp-specialized pipeline of TMA and wgmma, run as it should be written and with each classic
// mistake. Every schedule must show the mistake.
#include <random>
#include <utility>

#include "arch/mbarrier.cuh"
#include "arch/tma.cuh"
#include "arch/wgmma.cuh"
#include "report.h"
#include "support/device_array.h"

namespace mixgemm::test {
namespace {

constexpr int kConsumers = 128, kStages = 2, kRounds = 5;
constexpr int kWidth = 16, kRowBytes = 128, kBoxRows = 8, kBoxBytes = kBoxRows * kRowBytes;

enum class Mistake {
  kNone,
  kExpectsTooManyBytes,
  kExpectsTooFewBytes,
  kExpectsOneCopyOfTwo,
  kNoWaitUntilFull,
  kNoWaitUntilEmpty,
  kReleasesBeforeLoads,
  kReleasesBeforeWgmmaWait,
  kReadsAccumulatorsEarly,
  kWritesAccumulatorsEarly,
  kOverwritesA,
  kWaitsForTooFew,
  kNoCommit,
};

using enum Mistake;

struct Shared {
  uint8_t stages[kStages][kWidth * kRowBytes];
  uint64_t full[kStages], empty[kStages];
};

struct Pipeline {
  arch::TensorMap map;
  int* out;
  Mistake mistake;

  void operator()() const {
    auto& shared = *reinterpret_cast<Shared*>(arch::shared_memory());
    if (threadIdx.x < kStages) {
      arch::init_barrier(&shared.full[threadIdx.x], 1);
      arch::init_barrier(&shared.empty[threadIdx.x], kConsumers / 32);
    }
    arch::sync_block();
    if (threadIdx.x < kConsumers)
      consume(shared);
    else if (arch::elect_one())
      produce(shared);
  }

  void produce(Shared& shared) const {
    const int error = mistake == kExpectsTooManyBytes   ? 16
                      : mistake == kExpectsTooFewBytes  ? -16
                      : mistake == kExpectsOneCopyOfTwo ? -kBoxBytes
                                                        : 0;
    for (int round = 0; round < kRounds; ++round) {
      const int slot = round % kStages;
      if (mistake != kNoWaitUntilEmpty)
        arch::wait_for_phase(&shared.empty[slot], round / kStages ^ 1);
      arch::arrive_expecting(&shared.full[slot], 2 * kBoxBytes + error);
      for (int box = 0; box < 2; ++box)
        arch::tma_load(shared.stages[slot] + box * kBoxBytes, map, 0,
                       round * kWidth + box * kBoxRows, &shared.full[slot]);
    }
  }

  // As in the real kernels, A comes from the stage through plain loads, and B stays in it.
  void consume(Shared& shared) const {
    int total = 0;
    Word4 a;
    Int4 accumulators[kWidth / 8] = {};
    for (int round = 0; round < kRounds; ++round) {
      const int slot = round % kStages;
      const auto release = [&] { arch::arrive_if(threadIdx.x % 32 == 0, &shared.empty[slot]); };
      if (mistake != kNoWaitUntilFull) arch::wait_for_phase(&shared.full[slot], round / kStages);
      if (mistake == kReleasesBeforeLoads) release();
      a = reinterpret_cast<const Word4*>(shared.stages[slot])[threadIdx.x];
      arch::wgmma_fence();
      arch::wgmma<int8_t>(accumulators, a, arch::panel_descriptor(shared.stages[slot]), true);
      if (mistake != kNoCommit) arch::wgmma_commit();

      if (mistake == kReleasesBeforeWgmmaWait) release();
      if (mistake == kReadsAccumulatorsEarly) total ^= accumulators[1][2];
      if (mistake == kWritesAccumulatorsEarly) accumulators[0][0] = 0;
      if (mistake == kOverwritesA) a = {};
      mistake == kWaitsForTooFew ? arch::wgmma_wait<1>() : arch::wgmma_wait<0>();
      if (mistake != kReadsAccumulatorsEarly) total ^= accumulators[1][2];
      if (mistake != kReleasesBeforeLoads && mistake != kReleasesBeforeWgmmaWait) release();
    }
    out[threadIdx.x] = total;
  }
};

// What each consumer should find, from the accumulator in row g + 8 and column 8 + 2t of its warp.
std::vector<int> expected_totals(const std::vector<int8_t>& input) {
  std::vector<int> totals(kConsumers);
  for (int thread = 0; thread < kConsumers; ++thread) {
    int sum = 0;
    for (int round = 0; round < kRounds; ++round) {
      const int8_t* stage = &input[round * kWidth * kRowBytes];
      for (int k = 0; k < 32; ++k) {
        const int holder = thread / 4 * 4 + k / 4 % 4, row = holder / 8;
        const int8_t* fragment = stage + row * kRowBytes + 16 * (holder % 8 ^ row % 8);
        sum += fragment[k / 16 * 8 + 4 + k % 4] * stage[(8 + thread % 4 * 2) * kRowBytes + k];
      }
      totals[thread] ^= sum;
    }
  }
  return totals;
}

// `words` are part of the error, or else "right result" or "wrong result".
void expect_outcome(Mistake mistake, const char* words) {
  std::mt19937 random;
  std::vector<int8_t> values(kRounds * kWidth * kRowBytes);
  for (int8_t& value : values) value = random();
  const DeviceArray input(values);
  const arch::TensorMap map = arch::make_tensor_map(
      input.data(), 1, {{kRowBytes, 0, kRowBytes}, {kRounds * kWidth, kRowBytes, kBoxRows}}, 128);
  for (int seed = 0; seed < 20; ++seed) {
    const DeviceArray<int> out(kConsumers);
    emulator::seed_schedule(seed);
    std::string outcome = report(Pipeline{map, out.data(), mistake},
                                 {.threads = kConsumers + 32, .shared_bytes = sizeof(Shared)});
    if (outcome == "nothing")
      outcome = out.to_host() == expected_totals(values) ? "right result" : "wrong result";
    EXPECT_PRED_FORMAT2(testing::IsSubstring, words, outcome) << "seed " << seed;
  }
}

TEST(EmulatorCatches, NothingInARightPipeline) { expect_outcome(kNone, "right result"); }

TEST(EmulatorCatches, AWrongByteCount) {
  expect_outcome(kExpectsTooManyBytes, "which lacks 0 arrivals and 16 bytes");
  expect_outcome(kExpectsTooFewBytes, "expects fewer bytes than are sent");
  expect_outcome(kExpectsOneCopyOfTwo, "expects fewer bytes than are sent");
}

TEST(EmulatorCatches, AMissingWaitForAStage) {
  expect_outcome(kNoWaitUntilFull,
                 "emulator: ");  // which error comes first depends on the schedule
  expect_outcome(kNoWaitUntilEmpty, "too many arrivals");
}

TEST(EmulatorCatches, AStageReleasedTooEarly) {
  expect_outcome(kReleasesBeforeLoads, "wrong result");
  expect_outcome(kReleasesBeforeWgmmaWait, "changed while a pending wgmma was reading it");
}

TEST(EmulatorCatches, RegistersTouchedBeforeTheirWait) {
  expect_outcome(kReadsAccumulatorsEarly, "wrong result");
  expect_outcome(kWritesAccumulatorsEarly, "accumulators of a pending wgmma were overwritten");
  expect_outcome(kOverwritesA, "A registers of a pending wgmma were overwritten");
}

TEST(EmulatorCatches, AWrongWgmmaWaitCount) {
  expect_outcome(kWaitsForTooFew, "pending wgmma");
  expect_outcome(kNoCommit, "exit with a wgmma pending");
}

}  // namespace
}  // namespace mixgemm::test
