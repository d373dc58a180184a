#include "arch/tma.cuh"

#include <algorithm>

#include "simt/cluster.h"
#include "simt/mbarrier.h"
#include "simt/tensor.h"

namespace mixgemm::arch {
namespace {

using emulator::Cluster;
using emulator::fail;

constexpr int kElectedLane = 13;  // PTX does not promise lane 0.
constexpr emulator::WarpInstruction kElect{"elect", [](void* const*) {}, true};

emulator::TensorBox box_at(const void* shared, const TensorMap& map, int rank, int x, int y,
                           int z) {
  emulator::require_hopper("TMA");
  emulator::TensorBox box{{}, {x, y, z}, emulator::shared_memory(), shared_address(shared)};
  std::memcpy(&box.tensor, &map, sizeof(box.tensor));
  if (box.tensor.rank != rank) fail("TMA needs a tensor map with as many axes as coordinates");
  emulator::check_shared("TMA", shared, 1);
  emulator::check_shared("TMA", static_cast<const uint8_t*>(shared) + box.tensor.box_bytes() - 1,
                         1);
  if (box.address % 128) fail("misaligned: TMA needs shared memory at a multiple of 128 bytes");
  if (int64_t{x} * box.tensor.element_bytes % 16)
    fail("misaligned: TMA needs a box that starts at a multiple of 16 bytes of its row");
  return box;
}

emulator::TensorBox moved_along_fourth_axis(emulator::TensorBox box, int w) {
  if (box.tensor.box[3] != 1 || w < 0 || w >= box.tensor.sizes[3])
    fail("only boxes that take one existing element of a fourth axis are modelled");
  box.tensor.data += w * box.tensor.strides[3];
  return box;
}

void start_load(void* to, const emulator::TensorBox& box, uint64_t* barrier) {
  emulator::Mbarrier(Cluster::running().block(), barrier)
      .start_transfer(to, box.tensor.box_bytes(), [box] { box.load(); });
}

// The box may be read at any time up to the wait. It is read now, and must be the same then.
void start_store(const void* from, const emulator::TensorBox& box) {
  if (std::ranges::min(box.corner) < 0) fail("a TMA store cannot start before its array");
  box.store();
  const auto* bytes = static_cast<const uint8_t*>(from);
  Cluster::running().thread().tma_stores.push_back(
      {bytes, {bytes, bytes + box.tensor.box_bytes()}});
}

struct MatrixStore {
  uint16_t* row;
  Word4 matrices;
};

void execute_matrix_store(void* const* operands) {
  const auto of = [&](int lane) { return static_cast<const MatrixStore*>(operands[lane]); };
  for (int lane = 0; lane < 32; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      for (int half = 0; half < 2; ++half)
        of(8 * matrix + lane % 4 * 2 + half)->row[lane / 4] =
            of(lane)->matrices[matrix] >> 16 * half;
    }
  }
}

constexpr emulator::WarpInstruction kMatrixStore{"stmatrix", execute_matrix_store, true};

}  // namespace

bool elect_one() {
  emulator::require_hopper("elect");
  emulator::converge(kElect, nullptr);
  return emulator::lane() == kElectedLane;
}

void prefetch_tensor_map(const TensorMap&) { emulator::require_hopper("TMA"); }

void tma_load(void* to, const TensorMap& map, int x, int y, uint64_t* barrier) {
  start_load(to, box_at(to, map, 2, x, y, 0), barrier);
}

void tma_load(void* to, const TensorMap& map, int x, int y, int z, uint64_t* barrier, bool) {
  start_load(to, box_at(to, map, 3, x, y, z), barrier);
}

void tma_load(void* to, const TensorMap& map, int x, int y, int z, int w, uint64_t* barrier, bool) {
  start_load(to, moved_along_fourth_axis(box_at(to, map, 4, x, y, z), w), barrier);
}

void fence_async_proxy() { emulator::require_hopper("fence.proxy.async"); }

void tma_store(const TensorMap& map, int x, int y, int z, const void* from) {
  start_store(from, box_at(from, map, 3, x, y, z));
}

void tma_store(const TensorMap& map, int x, int y, int z, int w, const void* from) {
  start_store(from, moved_along_fourth_axis(box_at(from, map, 4, x, y, z), w));
}

void wait_for_tma_store_reads() {
  emulator::require_hopper("TMA");
  auto& stores = Cluster::running().thread().tma_stores;
  if (!stores.empty()) Cluster::running().stall();  // Other warps get their chance to write.
  for (const auto& [from, contents] : stores) {
    if (!std::equal(contents.begin(), contents.end(), from))
      fail("shared memory changed while a TMA store was reading it");
  }
  stores.clear();
}

void store_matrices_transposed(void* row, const Word4& v) {
  emulator::require_hopper("stmatrix");
  emulator::check_shared("stmatrix", row, sizeof(Word4));
  MatrixStore store{static_cast<uint16_t*>(row), v};
  emulator::converge(kMatrixStore, &store);
}

}  // namespace mixgemm::arch
