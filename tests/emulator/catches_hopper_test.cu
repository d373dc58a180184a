// Mistakes with clusters, TMA and named barriers, and Hopper's features used on sm_80.
#include "arch/cluster.cuh"
#include "arch/tma.cuh"
#include "arch/wgmma.cuh"
#include "report.h"
#include "support/device_array.h"
#include "support/integer_checks.h"

namespace mixgemm::test {
namespace {

constexpr arch::Launch kCluster{.grid = {2}, .threads = 1, .shared_bytes = 64, .cluster = 2};
constexpr arch::Launch kWarpgroup{.threads = 128, .shared_bytes = 2048};

uint64_t* barrier() { return reinterpret_cast<uint64_t*>(arch::shared_memory()); }

void sync_cluster() { arch::cluster_arrive(), arch::cluster_wait(); }

void send(int rank) {
  arch::store_to_block(reinterpret_cast<uint32_t*>(barrier() + 1), barrier(), rank, 7);
}

// Two blocks swap a word.
void swap_words(int expected_bytes, bool syncs, bool waits) {
  arch::expect_stores(barrier(), expected_bytes);
  if (syncs) sync_cluster();
  send(blockIdx.x ^ 1);
  if (waits) arch::wait_for_stores(barrier());
}

TEST(EmulatorCatches, MistakesInACluster) {
  EXPECT_REPORT_IN(kCluster, "nothing", swap_words(4, true, true));
  EXPECT_REPORT_IN(kCluster, "lacks 0 arrivals and 4 bytes", swap_words(8, true, true));
  EXPECT_REPORT_IN(kCluster, "expects fewer bytes", swap_words(2, true, true));
  EXPECT_REPORT_IN(kCluster, "is not initialized", swap_words(4, false, true));
  EXPECT_REPORT_IN(kCluster, "a store to a block that has exited", swap_words(4, true, false));
  EXPECT_REPORT_IN(kCluster, "exits while bytes are on their way",
                   arch::expect_stores(barrier(), 4), send(blockIdx.x));
  EXPECT_REPORT_IN(kCluster, "no block has rank 2", send(2));
  EXPECT_REPORT_IN(kCluster, "no arrival before it", arch::cluster_wait());
  EXPECT_REPORT_IN(kCluster, "no wait between", arch::cluster_arrive(), arch::cluster_arrive());
  EXPECT_REPORT_IN((arch::Launch{.grid = {3}, .threads = 1, .cluster = 2}), "clusters of 2", {});
}

TEST(EmulatorCatches, BarriersThatCannotOpen) {
  EXPECT_REPORT("nothing", arch::sync_threads(1, 64));
  EXPECT_REPORT("thread 0 of block (0, 0, 0) waits at barrier 1", arch::sync_threads(1, 96));
  EXPECT_REPORT("disagree about the count", arch::sync_threads(1, threadIdx.x < 32 ? 64 : 96));
  EXPECT_REPORT("thread 32 of block (0, 0, 0) waits at the cluster's barrier",
                threadIdx.x < 32 ? arch::sync_block() : sync_cluster());
}

// Rows of 128 bytes, in boxes of eight.
arch::TensorMap map_of(const void* data, int rows, int stride = 128) {
  return arch::make_tensor_map(data, 1, {{128, 0, 128}, {rows, stride, 8}, {1, 1024, 1}}, 128);
}

TEST(EmulatorCatches, MistakesWithTma) {
  const DeviceArray<uint8_t> array(1024);
  const auto store = [&](int at, int x, int rows) {
    if (threadIdx.x == 0)
      arch::tma_store(map_of(array.data(), rows), x, rows - 8, 0, arch::shared_memory() + at);
  };
  const auto reuse = [] { arch::sync_block(), arch::shared_memory()[threadIdx.x] = 0; };
  const auto wait = arch::wait_for_tma_store_reads;
  EXPECT_REPORT_IN(kWarpgroup, "nothing", store(0, 0, 8), wait(), reuse());
  EXPECT_REPORT_IN(kWarpgroup, "changed while a TMA store", store(0, 0, 8), reuse(), wait());
  EXPECT_REPORT_IN(kWarpgroup, "exit before a TMA store", store(0, 0, 8));
  EXPECT_REPORT_IN(kWarpgroup, "out of bounds: TMA of byte 1151 of 1024", store(0, 0, 9));
  EXPECT_REPORT_IN(kWarpgroup, "out of bounds: TMA of byte 2175 of 2048", store(1152, 0, 8));
  EXPECT_REPORT_IN(kWarpgroup, "misaligned: TMA needs shared memory", store(64, 0, 8));
  EXPECT_REPORT_IN(kWarpgroup, "misaligned: TMA needs a box", store(0, 8, 8));
  EXPECT_THROW(map_of(array.data() + 8, 8), CudaError);
  EXPECT_THROW(map_of(array.data(), 8, 136), CudaError);
  EXPECT_THROW(map_of(array.data(), 0), CudaError);
}

void multiply(int panel_at) {
  Float4 accumulators[2] = {};
  const Word4 a = {};
  arch::wgmma<Half>(accumulators, a, arch::panel_descriptor(arch::shared_memory() + panel_at),
                    true);
  arch::wgmma_commit();
  arch::wgmma_wait<0>();
}

TEST(EmulatorCatches, AMisplacedWgmma) {
  EXPECT_REPORT_IN(kWarpgroup, "nothing", multiply(0));
  EXPECT_REPORT_IN(kWarpgroup, "misaligned: wgmma", multiply(128));
  EXPECT_REPORT_IN(kWarpgroup, "out of bounds: wgmma", multiply(1024));
  EXPECT_REPORT("needs a whole warpgroup", multiply(0));
}

class EmulatedSm80 : public testing::Test {
  void SetUp() override { arch::architecture_limit = 80; }
  void TearDown() override { arch::architecture_limit = 0; }
};

TEST_F(EmulatedSm80, RefusesHoppersFeatures) {
  EXPECT_REPORT_IN(kCluster, "clusters on sm_80", {});
  EXPECT_REPORT_IN(kWarpgroup, "sm_80 has no wgmma", multiply(0));
  EXPECT_REPORT("sm_80 has no mbarrier", arch::init_barrier(barrier(), 1));
  EXPECT_REPORT("sm_80 has no barrier.cluster", sync_cluster());
  EXPECT_REPORT("sm_80 has no TMA", arch::tma_load(barrier(), {}, 0, 0, barrier()));
  EXPECT_REPORT("sm_80 has no stmatrix", arch::store_matrices_transposed(barrier(), {}));
  EXPECT_REPORT("sm_80 has no elect", arch::elect_one());
}

// On Hopper these few rows are spread over a cluster.
TEST_F(EmulatedSm80, FusesTheInt8ProductWithoutClusters) {
  for (const int width : {1, 77, 256, 260, 1024}) {
    check_normalizer({19, {width}, 3, Scalar::kInt8, Scalar::kInt32, 48});
    check_normalizer({1, {width, 20}, 0, Scalar::kNone, Scalar::kNone, 208});
  }
}

}  // namespace
}  // namespace mixgemm::test
