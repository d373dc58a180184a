#include "arch/mma.cuh"

#include <type_traits>

#include "simt/float16.h"
#include "simt/simt.h"

namespace mixgemm::arch {
namespace {

template <class T>
using Sum = std::conditional_t<std::is_integral_v<T>, int32_t, float>;

template <class T>
struct Fragments {
  Word4 a;
  uint32_t b[2];
  Vector<Sum<T>, 4>& sums;
};

template <class T>
Sum<T> element(uint32_t word, int index) {
  if constexpr (std::is_integral_v<T>)
    return static_cast<int8_t>(word >> 8 * index);
  else
    return emulator::widen<T>(word >> 16 * index);
}

template <class T>
void execute_mma(void* const* operands) {
  constexpr int kPerWord = 4 / sizeof(T), kDepth = 8 * kPerWord;
  using Row [[gnu::vector_size(8 * sizeof(Sum<T>))]] = Sum<T>;

  Sum<T> a[16][kDepth];
  Row b[kDepth];
  for (int lane = 0; lane < 32; ++lane) {
    const auto& mine = *static_cast<const Fragments<T>*>(operands[lane]);
    const int g = lane / 4, t = lane % 4;
    for (int half = 0; half < 2; ++half) {
      for (int i = 0; i < kPerWord; ++i) {
        const int k = (t + 4 * half) * kPerWord + i;
        a[g][k] = element<T>(mine.a[2 * half], i);
        a[g + 8][k] = element<T>(mine.a[2 * half + 1], i);
        b[k][g] = element<T>(mine.b[half], i);
      }
    }
  }

  Row product[16] = {};
  for (int k = 0; k < kDepth; ++k) {
    for (int row = 0; row < 16; ++row) product[row] += a[row][k] * b[k];
  }

  for (int lane = 0; lane < 32; ++lane) {
    auto& sums = static_cast<Fragments<T>*>(operands[lane])->sums;
    for (int i = 0; i < 4; ++i) sums[i] += product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
  }
}

template <class T>
void issue(Fragments<T> fragments) {
  static constexpr emulator::WarpInstruction kMma{"mma", execute_mma<T>, true};
  emulator::converge(kMma, &fragments);
}

}  // namespace

template <class T>
void mma(Float4& sums, const Word4& a, uint32_t b0, uint32_t b1) {
  issue<T>({a, {b0, b1}, sums});
}

template void mma<Half>(Float4&, const Word4&, uint32_t, uint32_t);
template void mma<Bfloat16>(Float4&, const Word4&, uint32_t, uint32_t);

void mma_int8(Int4& sums, const Word4& a, uint32_t b0, uint32_t b1) {
  issue<int8_t>({a, {b0, b1}, sums});
}

void mma_int8(Int4& sums, uint32_t a0, uint32_t a1, uint32_t b) {
  mma_int8(sums, {a0, a1, 0, 0}, b, 0);
}

}  // namespace mixgemm::arch
