// TMA loads and stores, and stmatrix, against their descriptions.
#include <random>

#include "arch/tma.cuh"
#include "support/hopper.cuh"

namespace mixgemm::test {
namespace {

constexpr int kThreads = 64;

struct Shared {
  uint8_t box[4096];
  uint64_t barrier;
};

struct Copy {
  arch::TensorMap map;
  const uint8_t* array;
  uint8_t* box;  // a copy of the shared memory, in global memory
  int bytes, axes, x, y, z;
};

struct Load : Copy {
  __device__ void operator()() const {
    auto& shared = shared_as<Shared>();
    if (threadIdx.x == 0) arch::init_barrier(&shared.barrier, 1), arch::fence_barrier_init();
    arch::sync_block();
    if (threadIdx.x < 32 && arch::elect_one()) {
      arch::prefetch_tensor_map(map);
      arch::prefetch_to_l2(array, 64);
      arch::arrive_expecting(&shared.barrier, bytes);
      if (axes == 2)
        arch::tma_load(shared.box, map, x, y, &shared.barrier);
      else
        arch::tma_load(shared.box, map, x, y, z, &shared.barrier, true);
    }
    bounded_wait(&shared.barrier, 0);
    for (int i = threadIdx.x; i < bytes; i += kThreads) box[i] = shared.box[i];
  }
};

struct Store : Copy {
  __device__ void operator()() const {
    auto& shared = shared_as<Shared>();
    for (int i = threadIdx.x; i < bytes; i += kThreads) shared.box[i] = box[i];
    arch::fence_async_proxy();
    arch::sync_block();
    if (threadIdx.x == 0) {
      if (axes == 4)
        arch::tma_store(map, x, y, 0, z, shared.box);
      else
        arch::tma_store(map, x, y, z, shared.box);
      arch::wait_for_tma_store_reads();
    }
    arch::sync_block();
    for (int i = threadIdx.x; i < bytes; i += kThreads) shared.box[i] = 0;  // It is free again.
  }
};

// An array of 3 planes of 20 rows, with padding after each row, and a box of 11 rows.
struct Geometry {
  static constexpr int kPlanes = 3, kRows = 20, kPitch = 256, kBoxRows = 11;

  int element, swizzle, axes;
  int row_bytes;         // of the array
  int first_byte, y, z;  // of the box

  int box_row_bytes() const { return swizzle ? swizzle : 48; }
  int box_planes() const { return axes == 3 ? 2 : 1; }
  int box_bytes() const { return box_planes() * kBoxRows * box_row_bytes(); }

  Copy describe(const uint8_t* array, uint8_t* box) const {
    const arch::TensorAxis along{row_bytes / element, 0, box_row_bytes() / element};
    const arch::TensorAxis down{kRows, kPitch, kBoxRows};
    const arch::TensorAxis across{kPlanes, kRows * kPitch, box_planes()};
    return {axes == 2 ? arch::make_tensor_map(array, element, {along, down}, swizzle)
                      : arch::make_tensor_map(array, element, {along, down, across}, swizzle),
            array,
            box,
            box_bytes(),
            axes,
            first_byte / element,
            y,
            z};
  }

  // Calls visit(offset in the box, offset in the array) for each byte that is in both.
  template <class Visit>
  void for_each_byte(Visit visit) const {
    for (int i = 0; i < box_bytes(); ++i) {
      const int row = i / box_row_bytes(), byte = i % box_row_bytes();
      const int at_x = first_byte + byte, at_y = y + row % kBoxRows, at_z = z + row / kBoxRows;
      if (at_x < 0 || at_x >= row_bytes || at_y < 0 || at_y >= kRows || at_z >= kPlanes) continue;
      visit(swizzle ? swizzled_offset(row, byte, swizzle) : i,
            (at_z * kRows + at_y) * kPitch + at_x);
    }
  }
};

std::vector<uint8_t> random_bytes(int count) {
  std::mt19937 random(count);
  std::vector<uint8_t> bytes(count);
  for (uint8_t& byte : bytes) byte = random() % 254 + 1;  // neither zero fill nor poison
  return bytes;
}

// Loads must match the array and fill the rest with zeros. Stores must change nothing else.
template <class Body>
void check_copy(const Geometry& geometry) {
  constexpr bool kLoads = std::is_same_v<Body, Load>;
  auto array = random_bytes(Geometry::kPlanes * Geometry::kRows * Geometry::kPitch);
  auto box = random_bytes(geometry.box_bytes());
  const DeviceArray device_array(array), device_box(box);
  launch_on_hopper({.threads = kThreads, .shared_bytes = sizeof(Shared)},
                   Body{geometry.describe(device_array.data(), device_box.data())});
  if (kLoads) std::fill(box.begin(), box.end(), 0);
  geometry.for_each_byte([&](int in_box, int in_array) {
    kLoads ? box[in_box] = array[in_array] : array[in_array] = box[in_box];
  });
  EXPECT_TRUE(device_box.to_host() == box && device_array.to_host() == array)
      << geometry.axes << " axes of " << geometry.element << "-byte elements, swizzle "
      << geometry.swizzle << ", from byte " << geometry.first_byte << " of row " << geometry.y;
}

TEST_F(HopperInstruction, TmaLoad) {
  for (const int element : {1, 2, 4}) {
    for (const int swizzle : {0, 64, 128}) {
      for (const int axes : {2, 3}) {
        const int last_plane = axes == 3 ? 2 : 0;
        check_copy<Load>({element, swizzle, axes, 204, 16, 3, last_plane / 2});  // inside
        check_copy<Load>({element, swizzle, axes, 204, 176, 15, last_plane});    // over the ends
        check_copy<Load>({element, swizzle, axes, 204, -16, -2, 0});             // over the starts
        check_copy<Load>({element, swizzle, axes, 204, 208, 0, 0});              // outside
      }
    }
  }
}

TEST_F(HopperInstruction, TmaStore) {
  for (const int element : {1, 2, 4}) {
    for (const int swizzle : {0, 64, 128}) {
      check_copy<Store>({element, swizzle, 3, 208, 16, 3, 1});
      check_copy<Store>({element, swizzle, 3, 208, 176, 15, 2});
    }
  }
}

// The fourth axis slides a window of one box along the rows, as for the output of experts. The
// first windows start before the array.
TEST_F(HopperInstruction, TmaStoreStopsAtTheEndOfAWindow) {
  constexpr int kRowBytes = 32, kRows = 40, kWindow = 16, kStored = 5;
  for (const int end : {kStored, 23, kRows}) {
    auto array = random_bytes(kRows * kRowBytes);
    const auto box = random_bytes(kWindow * kRowBytes);
    const DeviceArray device_array(array), device_box(box);
    const auto first = reinterpret_cast<uintptr_t>(device_array.data()) - kWindow * kRowBytes;
    const auto map = arch::make_tensor_map(reinterpret_cast<void*>(first), 1,
                                           {{kRowBytes, 0, kRowBytes},
                                            {kWindow, kRowBytes, kWindow},
                                            {1, kRowBytes, 1},
                                            {kRows + 1, kRowBytes, 1}});
    launch_on_hopper({.threads = kThreads, .shared_bytes = sizeof(Shared)},
                     Store{{map, device_array.data(), device_box.data(), kWindow * kRowBytes, 4, 0,
                            kWindow - kStored, end}});
    std::copy_n(box.begin(), kStored * kRowBytes, array.begin() + (end - kStored) * kRowBytes);
    EXPECT_EQ(device_array.to_host(), array) << "ending at row " << end;
  }
}

using Row = Vector<uint16_t, 8>;

// Lane i names row 5i mod 32. The values count up through the lanes' registers.
struct StoreMatrices {
  Row* rows;

  __device__ void operator()() const {
    Row* shared = &shared_as<Row>();
    Word4 matrices;
    for (int i = 0; i < 4; ++i) matrices[i] = (8 * threadIdx.x + 2 * i) * 0x10001 + 0x10000;
    arch::store_matrices_transposed(&shared[5 * threadIdx.x % 32], matrices);
    arch::sync_warp();
    rows[threadIdx.x] = shared[threadIdx.x];
  }
};

TEST_F(HopperInstruction, StoreMatricesTransposed) {
  const DeviceArray<Row> device_rows(32);
  launch_on_hopper({.threads = 32, .shared_bytes = 32 * sizeof(Row)},
                   StoreMatrices{device_rows.data()});
  const std::vector<Row> rows = device_rows.to_host();
  for (int named_by = 0; named_by < 32; ++named_by) {
    const int matrix = named_by / 8, row = named_by % 8;
    for (int column = 0; column < 8; ++column) {
      const int lane = 4 * column + row / 2;  // which has this element, once transposed
      ASSERT_EQ(rows[5 * named_by % 32][column], 8 * lane + 2 * matrix + row % 2);
    }
  }
}

}  // namespace
}  // namespace mixgemm::test
