// wgmma against its description, for every type and width.
#include <cmath>
#include <random>

#include "arch/tma.cuh"
#include "arch/wgmma.cuh"
#include "support/e4m3.h"
#include "support/floats.h"
#include "support/hopper.cuh"

namespace mixgemm::test {
namespace {

constexpr int kRows = 64, kThreads = 128, kPanelBytes = 128, kSteps = 4;
constexpr int kPanelAt = 1024;  // not 0, so that the descriptor's address matters

// Arrays in the layouts that the instruction has, and where in them it keeps each element.
struct Arguments {
  const Word4* a;      // [thread][step]
  const Word4* panel;  // [column][byte of K], swizzled
  void* accumulators;  // [thread][tile of 8 columns][4]
  bool add;

  static int thread_of(int row, int t) { return row / 16 * 32 + row % 8 * 4 + t; }

  static int a_offset(int row, int byte) {
    const int fragment = thread_of(row, byte / 4 % 4) * kSteps + byte / 32;
    return 16 * fragment + byte / 16 % 2 * 8 + row / 8 % 2 * 4 + byte % 4;
  }

  static int accumulator_index(int row, int column, int width) {
    const int tile = thread_of(row, column % 8 / 2) * (width / 8) + column / 8;
    return 4 * tile + row / 8 % 2 * 2 + column % 2;
  }
};

// Multiplies by a whole panel, in two groups of two steps.
template <class T, int Width>
struct Product : Arguments {
  using Accumulator = std::conditional_t<std::is_integral_v<T>, Int4, Float4>;

  __device__ void operator()() const {
    auto* staged = reinterpret_cast<Word4*>(arch::shared_memory() + kPanelAt);
#pragma unroll 1
    for (int i = threadIdx.x; i < Width * kPanelBytes / 16; i += kThreads) staged[i] = panel[i];
    arch::fence_async_proxy();
    arch::sync_block();

    Accumulator* own = static_cast<Accumulator*>(accumulators) + threadIdx.x * (Width / 8);
    Accumulator d[Width / 8];
    Word4 fragments[kSteps];
#pragma unroll
    for (int i = 0; i < Width / 8; ++i) d[i] = own[i];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) fragments[step] = a[threadIdx.x * kSteps + step];
    arch::pin(d), arch::pin(fragments);
    arch::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      arch::wgmma<T>(d, fragments[step], arch::panel_descriptor(staged) + 2 * step,
                     add || step > 0);
      if (step % 2) arch::wgmma_commit();
    }
    arch::wgmma_wait<0>();
    arch::pin(d);
#pragma unroll
    for (int i = 0; i < Width / 8; ++i) own[i] = d[i];
  }
};

template <class T, int Width>
void launch_product(const Arguments& arguments) {
  launch_on_hopper({.threads = kThreads, .shared_bytes = kPanelAt + Width * kPanelBytes},
                   Product<T, Width>{arguments});
}

// The matrices hold integers that are small enough for every sum to be exact, even in FP8's
// narrower accumulators.
template <class T>
struct Matrices {
  static constexpr int kDepth = kPanelBytes / sizeof(T);
  using Sum = std::conditional_t<std::is_integral_v<T>, int32_t, float>;

  int width;
  std::vector<double> a, b, c;  // [row][k], [column][k] and [row][column]

  explicit Matrices(int width)
      : width(width), a(kRows * kDepth), b(width * kDepth), c(kRows * width) {
    std::mt19937 random(width);
    const int largest = std::is_same_v<T, E4m3> ? 4 : 128;
    for (auto* matrix : {&a, &b, &c})
      for (double& value : *matrix) value = static_cast<int>(random() % (2 * largest)) - largest;
  }

  static void put(std::vector<Word4>& array, int offset, double value) {
    uint8_t* to = reinterpret_cast<uint8_t*>(array.data()) + offset;
    if constexpr (std::is_same_v<T, E4m3>)
      *to = encode_e4m3(value);
    else
      store(to, value, kScalarOf<T>);
  }

  void check(void (*launch)(const Arguments&), bool add) const {
    std::vector<Word4> fragments(kThreads * kSteps), panel(width * kPanelBytes / 16);
    for (int k = 0; k < kDepth; ++k) {
      for (int row = 0; row < kRows; ++row)
        put(fragments, Arguments::a_offset(row, k * sizeof(T)), a[row * kDepth + k]);
      for (int column = 0; column < width; ++column)
        put(panel, swizzled_offset(column, k * sizeof(T), kPanelBytes), b[column * kDepth + k]);
    }
    const auto place = [&](int i) {
      return Arguments::accumulator_index(i / width, i % width, width);
    };
    std::vector<Sum> sums(c.size());
    for (int i = 0; i < kRows * width; ++i) sums[place(i)] = c[i];

    const DeviceArray device_a(fragments), device_panel(panel);
    const DeviceArray accumulators(sums);
    launch({device_a.data(), device_panel.data(), accumulators.data(), add});
    sums = accumulators.to_host();
    for (int i = 0; i < kRows * width; ++i) {
      const int row = i / width, column = i % width;
      double exact = add ? c[i] : 0;
      for (int k = 0; k < kDepth; ++k) exact += a[row * kDepth + k] * b[column * kDepth + k];
      const double result = sums[place(i)];
      if (std::isnan(exact) && std::isnan(result)) continue;
      ASSERT_EQ(result, exact) << "width " << width << ", row " << row << ", column " << column
                               << (add ? "" : ", overwriting");
    }
  }
};

template <class T, int... Widths>
void check_widths() {
  for (const bool add : {true, false})
    (Matrices<T>(Widths).check(launch_product<T, Widths>, add), ...);
}

template <class T>
void check_every_width() {
  check_widths<T, 8, 16, 24, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256>();
}

TEST_F(HopperInstruction, WgmmaFloat16) { check_every_width<Half>(); }
TEST_F(HopperInstruction, WgmmaBfloat16) { check_every_width<Bfloat16>(); }
TEST_F(HopperInstruction, WgmmaInt8) { check_every_width<int8_t>(); }
TEST_F(HopperInstruction, WgmmaE4m3) { check_every_width<E4m3>(); }

// Each row of A has one code among zeros, so subnormals, the largest values and NaN all show.
TEST_F(HopperInstruction, WgmmaReadsEveryE4m3Code) {
  Matrices<E4m3> matrices(8);
  for (int first = 0; first < 256; first += kRows) {
    std::fill(matrices.a.begin(), matrices.a.end(), 0);
    for (int row = 0; row < kRows; ++row)
      matrices.a[row * matrices.kDepth + row] = decode_e4m3(first + row);
    matrices.check(launch_product<E4m3, 8>, false);
  }
}

}  // namespace
}  // namespace mixgemm::test
