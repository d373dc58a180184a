// Sizing the launches that scale spans, and cutting a row's segments into launches.
#pragma once

#include <span>

#include "arch/launch.h"
#include "core/integer.h"
#include "threadblock/team.cuh"

namespace mixgemm {

// About the SMs of a large GPU. A wrong guess only costs a little time on small problems.
inline constexpr int kFullGrid = 128;

struct TeamLaunch {
  TeamLayout layout;
  arch::Launch launch;
};

// For rows of `spans_per_row` spans, each of up to `pieces`, of which a thread holds `held`.
inline TeamLaunch plan_teams(int64_t rows, int spans_per_row, int pieces, int held,
                             arch::Stream stream) {
  const int64_t spans = rows * spans_per_row;
  // Full registers put the most bytes in flight, but a team under 16 makes accesses too short.
  int bits = team_bits_for(max(ceil_div(pieces, held), min(ceil_div(pieces, 2), 16)));
  // Little work is bound by latency, so it is spread out, leaving an SM room for the next kernel's
  // blocks.
  const auto is_small = [&] { return spans << bits < kFullGrid * 512; };
  while (is_small() && 1 << bits < min(pieces, 256)) ++bits;

  const int threads = max(1 << bits, is_small() ? 128 : 256);
  return {{bits, spans_per_row},
          {.grid = {static_cast<unsigned>(ceil_div(spans, threads >> bits))},
           .threads = threads,
           .shared_bytes = Team::shared_bytes(threads),
           .stream = stream,
           .pdl = true}};
}

// Calls launch(table, widest) for each run of segments with one value of kind(width).
template <class Kind, class Launch>
void for_each_table(std::span<const int> widths, Kind kind, Launch launch) {
  const int segments = static_cast<int>(widths.size());
  for (int next = 0, start = 0; next < segments;) {
    SegmentTable table{.first = next, .starts = {start}};
    int widest = 0;
    do {
      widest = max(widest, widths[next]);
      table.starts[++table.count] = start += widths[next++];
    } while (next < segments && table.count < SegmentTable::kCapacity &&
             kind(widths[next]) == kind(widest));
    launch(table, widest);
  }
}

// Whether every segment's codes and addends can move four columns at a time.
inline bool has_vectors(const Normalization& normalization, std::span<const int> widths) {
  for (const int width : widths)
    if (width % 4) return false;
  return has_vectors(normalization.residual, 4) && has_vectors(normalization.bias, 4);
}

}  // namespace mixgemm
