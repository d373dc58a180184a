#include "device/integer.h"
#include "device/spans.cuh"
#include "kernel/normalize.cuh"

namespace mixgemm {
namespace {

// Segments of unlike widths get launches of their own, each with teams to fit.
template <class Span>
void normalize_with(const Matrix& sums, int64_t m, const Normalization& normalization,
                    std::span<const int> widths, arch::Stream stream) {
  const auto team_kind = [](int width) {
    return team_bits_for(ceil_div(width, Span::kColumns * Span::kHeld));
  };
  for_each_table(widths, team_kind, [&](const SegmentTable& table, int widest) {
    const auto [layout, launch] =
        plan_teams(m, table.count, widest / Span::kColumns, Span::kHeld, stream);
    arch::launch<normalize_kernel<Span>>(launch,
                                         NormalizeParams{sums, m, normalization, layout, table});
  });
}

}  // namespace

void normalize(const Matrix& sums, int64_t m, const Normalization& normalization,
               std::span<const int> widths, arch::Stream stream) {
  if (!has_vectors(sums, 4) || !has_vectors(normalization, widths))
    normalize_with<NormalizeSpan<1, true, 8>>(sums, m, normalization, widths, stream);
  else if (normalization.has_addends())  // the residual takes half of the registers
    normalize_with<NormalizeSpan<4, true, 4>>(sums, m, normalization, widths, stream);
  else
    normalize_with<NormalizeSpan<4, false, 8>>(sums, m, normalization, widths, stream);
}

}  // namespace mixgemm
