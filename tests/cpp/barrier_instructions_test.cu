// What orders Hopper's threads, blocks and kernels: mbarriers, named barriers, clusters and PDL.
#include <numeric>

#include "arch/pdl.cuh"
#include "arch/tma.cuh"
#include "arch/wgmma.cuh"
#include "support/hopper.cuh"

namespace mixgemm::test {
namespace {

// Runs Body{out}, which must leave out[i] equal to i.
template <class Body>
void expect_indices(const arch::Launch& launch, int count) {
  const DeviceArray out(std::vector(count, -1));
  launch_on_hopper(launch, Body{out.data()});
  std::vector<int> expected(count);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(out.to_host(), expected);
}

// One warp hands rounds of values to two others through one buffer, so both parities recur.
struct Handover {
  static constexpr int kRounds = 5, kConsumers = 64;

  struct Shared {
    uint64_t full, empty;
    int values[kConsumers];
  };

  int* out;

  __device__ void operator()() const {
    auto& shared = shared_as<Shared>();
    const int thread = threadIdx.x, lane = thread % 32;
    if (thread == 0) arch::init_barrier(&shared.full, 32), arch::init_barrier(&shared.empty, 2);
    arch::sync_block();
    for (int round = 0; round < kRounds; ++round) {
      if (thread >= kConsumers) {
        bounded_wait(&shared.empty, (round + 1) % 2);
        for (int i = lane; i < kConsumers; i += 32) shared.values[i] = round * kConsumers + i;
        arch::arrive_expecting(&shared.full, 0);
      } else {
        bounded_wait(&shared.full, round % 2);
        out[round * kConsumers + thread] = shared.values[thread];
        arch::sync_warp();
        arch::arrive_if(lane == 0, &shared.empty);
      }
    }
  }
};

TEST_F(HopperInstruction, Mbarrier) {
  expect_indices<Handover>({.threads = 96, .shared_bytes = sizeof(Handover::Shared)},
                           Handover::kRounds * Handover::kConsumers);
}

// Two pairs of warps swap values, each at its own barrier. The fifth warp takes no part.
struct SwapInPairs {
  int* out;

  __device__ void operator()() const {
    int* values = &shared_as<int>();
    const int thread = threadIdx.x;
    if (thread < 128) {
      values[thread ^ 32] = thread ^ 32;
      arch::sync_threads(thread < 64 ? 1 : 15, 64);
      out[thread] = values[thread];
    }
    arch::sync_block();
  }
};

TEST_F(HopperInstruction, NamedBarriers) {
  expect_indices<SwapInPairs>({.threads = 160, .shared_bytes = 128 * sizeof(int)}, 128);
}

// In round r, only thread r objects. So it is unanimous only once r is past the last thread.
struct Vote {
  int* out;

  __device__ void operator()() const {
    const int thread = threadIdx.x, first = thread / 64 * 64;
    int refused = 0;
    for (int round = 0; round < 70; ++round)
      refused += !arch::sync_threads_and(8 + thread / 64, 64, thread - first != round);
    out[thread] = refused == 64 ? thread : -1;
  }
};

TEST_F(HopperInstruction, NamedBarriersVote) { expect_indices<Vote>({.threads = 128}, 128); }

struct Elect {
  int* out;

  __device__ void operator()() const {
    int elected = arch::elect_one();
    for (int mask = 1; mask < 32; mask *= 2) elected += arch::shuffle_xor(elected, mask);
    out[threadIdx.x] = elected == 1 ? static_cast<int>(threadIdx.x) : -1;
  }
};

TEST_F(HopperInstruction, ElectsOneLaneOfEachWarp) { expect_indices<Elect>({.threads = 64}, 64); }

// Every lane sends seven values to the next block of its cluster, in stores of each width. A second
// warp exits at once, and the cluster's barrier must not wait for it.
struct SendToNextBlock {
  static constexpr int kValues = 7;

  struct Shared {
    Vector<Float2, 2> fours[32];
    Float2 twos[32];
    uint32_t ones[32];
    uint64_t barrier;
  };

  int* out;

  __device__ void operator()() const {
    if (threadIdx.x >= 32) return;
    auto& shared = shared_as<Shared>();
    const int lane = threadIdx.x, blocks = gridDim.x / 2;
    if (lane == 0) arch::expect_stores(&shared.barrier, 32 * kValues * 4);
    arch::sync_warp();
    arch::cluster_arrive();
    arch::cluster_wait();

    const int rank = (blockIdx.x + 1) % blocks, next = blockIdx.x / blocks * blocks + rank;
    const float first = (32 * next + lane) * kValues;
    arch::store_to_block(&shared.fours[lane][0], &shared.barrier, rank,
                         Vector<Float2, 2>{{{first, first + 1}, {first + 2, first + 3}}});
    arch::store_to_block(&shared.twos[lane], &shared.barrier, rank,
                         Vector<Float2, 1>{{{first + 4, first + 5}}});
    arch::store_to_block(&shared.ones[lane], &shared.barrier, rank, first + 6);
    bounded_wait(&shared.barrier, 0);
    arch::wait_for_stores(&shared.barrier);

    int* own = out + (32 * blockIdx.x + lane) * kValues;
    for (int i = 0; i < 4; ++i) own[i] = shared.fours[lane][i / 2][i % 2];
    for (int i = 0; i < 2; ++i) own[4 + i] = shared.twos[lane][i];
    own[6] = shared.ones[lane];
  }
};

TEST_F(HopperInstruction, StoresToAnotherBlock) {
  for (const int blocks : {2, 3, 8}) {
    expect_indices<SendToNextBlock>({.grid = {2u * blocks},
                                     .threads = 64,
                                     .shared_bytes = sizeof(SendToNextBlock::Shared),
                                     .cluster = blocks},
                                    2 * blocks * 32 * SendToNextBlock::kValues);
  }
}

struct Values {
  int* values;
};

// One warpgroup hands registers to the other. Both keep the values that they had loaded.
__global__ void __maxnreg__(64) trade_registers(Values params) {
  if constexpr (arch::kHasClusters) {
    const int value = params.values[threadIdx.x];
    if (threadIdx.x < 128) {
      arch::shrink_registers<40>();
      params.values[threadIdx.x] = value + 1;
    } else {
      arch::grow_registers<88>();
      params.values[threadIdx.x] = value + 2;
    }
  }
}

TEST_F(HopperInstruction, TradesRegisters) {
  const DeviceArray values(std::vector(256, 5));
  arch::launch<trade_registers>({.threads = 256}, Values{values.data()});
  std::vector expected(128, 6);
  expected.resize(256, 7);
  EXPECT_EQ(values.to_host(), expected);
}

// It lets the next launch start long before it writes, so without the wait a count would be lost.
__global__ void count_late(Values params) {
  arch::pdl_trigger();
  arch::pdl_wait();
  const int count = *static_cast<volatile int*>(params.values);
  arch::Pacer<true>().wait_until(200000);
  *params.values = count + 1;
}

TEST(Instruction, PdlWaitsForThePreviousKernel) {
  const DeviceArray count(std::vector{0});
  for (int i = 0; i < 8; ++i)
    arch::launch<count_late>({.threads = 1, .pdl = true}, Values{count.data()});
  EXPECT_EQ(count.to_host()[0], 8);
}

}  // namespace
}  // namespace mixgemm::test
