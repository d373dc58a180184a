// The element types that instructions accept. Any other is a compile error.
#pragma once

#include "core/types.h"

namespace mixgemm::arch {

template <class A, class B>
inline constexpr bool kIsSame = false;
template <class T>
inline constexpr bool kIsSame<T, T> = true;

// Chooses between the f16 and bf16 forms of an instruction.
template <class T>
constexpr bool is_half() {
  static_assert(kIsSame<T, Half> || kIsSame<T, Bfloat16>,
                "this instruction takes only Half or Bfloat16");
  return kIsSame<T, Half>;
}

template <class T, class Accumulator>
constexpr void check_wgmma_types() {
  static_assert(kIsSame<T, Half> || kIsSame<T, Bfloat16> || kIsSame<T, E4m3> || kIsSame<T, int8_t>,
                "wgmma takes only Half, Bfloat16, E4m3 or int8_t");
  static_assert(kIsSame<T, int8_t> ? kIsSame<Accumulator, Int4> : kIsSame<Accumulator, Float4>,
                "wgmma accumulates int8_t in Int4, and the float types in Float4");
}

}  // namespace mixgemm::arch
