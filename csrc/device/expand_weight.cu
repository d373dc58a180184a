#include "arch/launch.h"
#include "core/integer.h"
#include "device/expand_weight.h"
#include "kernel/expand_weight.cuh"

namespace mixgemm {
namespace {

// A block covers `pairs` pairs and `columns` columns.
template <auto Kernel>
void launch_over_rows(WeightExpansion e, int pairs, int columns, arch::Launch launch) {
  // Rows within one half of N lie in a run of pairs. Any others reach both ends of the pairs.
  const int half = e.weight.pairs(), first = e.first_row % half;
  const bool in_one_half = first + e.rows <= half;
  e.first_pair = in_one_half ? first / pairs * pairs : 0;
  e.column_blocks = ceil_div(e.k, columns);
  const int pair_blocks = ceil_div((in_one_half ? first + e.rows : half) - e.first_pair, pairs);
  launch.grid = {static_cast<unsigned>(pair_blocks * e.column_blocks.value())};
  arch::launch<Kernel>(launch, e);
}

template <int Bits, class T = void>
void expand_in_order(const WeightExpansion& e, arch::Stream stream) {
  launch_over_rows<expand_weight_kernel<Bits, T>>(
      e, kExpandPairs<Bits>, kExpandThreads * kOctetColumns,
      {.threads = kExpandThreads, .stream = stream, .pdl = true});
}

template <int Bits>
void expand_to_16_bits(const WeightExpansion& e, arch::Stream stream) {
  if (e.out.type == Scalar::kFloat16) return expand_in_order<Bits, Half>(e, stream);
  expand_in_order<Bits, Bfloat16>(e, stream);
}

template <int Bits>
void expand_gathered(const WeightExpansion& e, arch::Stream stream) {
  const int window_bytes = 2 * sizeof(float) * min(round_up(e.k, kOctetColumns), kScatterColumns);
  launch_over_rows<expand_gathered_weight_kernel<Bits>>(
      e, 1, kScatterColumns,
      {.threads = kScatterThreads, .shared_bytes = window_bytes, .stream = stream});
}

}  // namespace

void expand_weight(WeightExpansion e, arch::Stream stream) {
  e.wide_stores = has_vectors(e.out, 16 / size_of(e.out.type));
  e.group_size = e.weight.group_size ? e.weight.group_size : e.weight.k;
  e.record_bytes = e.weight.format.bytes(), e.strip_record_bytes = e.weight.strip_record_bytes();
  // The general kernel is bound by its instructions, so the most used weights have their own.
  const int bits = has_plain_integers(e.weight) ? e.weight.bits : kAnyWeight;
  if (e.columns)
    return bits == 4 ? expand_gathered<4>(e, stream) : expand_gathered<kAnyWeight>(e, stream);
  if (e.wide_stores && e.k % kOctetColumns == 0 && size_of(e.out.type) == 2) {
    if (bits == 4) return expand_to_16_bits<4>(e, stream);
    if (bits == 8) return expand_to_16_bits<8>(e, stream);
  }
  expand_in_order<kAnyWeight>(e, stream);
}

}  // namespace mixgemm
