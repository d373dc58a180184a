// Launches the decode and dp4a families.
#include <stdexcept>

#include "core/gemm_params.h"
#include "device/families.h"

namespace mixgemm {
namespace {

constexpr int kMaxBlocks = 65535;  // along a grid's y and z
// About what DRAM delivers while one kernel hands over to the next. With more in flight, the
// activations queue behind the weights, unless the requests are paced.
constexpr int64_t kPrefetchBytes = 3 << 20;
// DRAM delivers the first, and the second builds up a queue that a long kernel then draws on.
constexpr int64_t kDramBytesPerCycle = 1700, kEagerBytesPerCycle = 2560;
constexpr int64_t kShortKernelBytes = 4 << 20, kLongKernelBytes = 24 << 20;

BlockResources resources_of(const Gemm& gemm, const Schedule& schedule) {
  const Problem& problem = schedule.problem;
  const int tokens =
      problem.x.awaits_quantizing() ? quantized_tokens_bytes(problem.m, problem.weight.k) : 0;
  const int list = gemm.grouping().routing == Routing::kUnsorted ? sizeof(ChoiceList) : 0;
  return {32 * gemm.tile().multiplying_warps(), gemm.spec().registers,
          schedule.reduction.bytes() + tokens + list};
}

BlockResources resources(const Gemm& gemm, const Problem& problem) {
  return resources_of(gemm, make_schedule(gemm, problem, kDecodeWriterWidth));
}

// The rate of a kernel's first requests, or 0 for one burst. Pacing holds a warp up, which pays
// behind a quantizer, in a long kernel, and where an SM has one block and so few loads in flight.
int64_t paced_bytes_per_cycle(const Schedule& schedule) {
  if (schedule.problem.x.awaits_quantizing()) return 0;  // All its warps would wait for that one.
  const int64_t bytes = code_bytes(schedule.problem.weight);
  if (size_of(schedule.problem.x.type) == 1 || bytes >= kLongKernelBytes)
    return kEagerBytesPerCycle;
  if (bytes <= kShortKernelBytes) return 0;
  return schedule.work_tiles <= arch::multiprocessors() ? kDramBytesPerCycle : 0;
}

DecodeParams params_of(const Gemm& gemm, const Problem& problem, void* workspace) {
  const Tile& tile = gemm.tile();
  const Schedule schedule = make_schedule(gemm, problem, kDecodeWriterWidth, workspace);
  const int64_t rate = paced_bytes_per_cycle(schedule);
  const int64_t pace = rate ? round_bytes(tile, problem.weight) / rate + 1 : 0;
  return {
      .first_token_tile = 0,
      .first_channel_tile = 0,
      .lookahead = lookahead_for(rate ? kPacedCycles * rate : kPrefetchBytes, tile, problem.weight),
      .pace = static_cast<uint16_t>(min<int64_t>(pace, kPacedCycles)),
      .delays_pdl_trigger = code_bytes(problem.weight) <= kShortKernelBytes,
      .schedule = schedule};
}

// There is no lookahead: with so many blocks, every depth of prefetching was slower on an H100.
void launch_grouped(const Gemm& gemm, const Problem& problem, arch::Stream stream) {
  const Schedule schedule = make_schedule(gemm, problem, kDecodeWriterWidth);
  const BlockResources block = resources_of(gemm, schedule);
  gemm.kernel().launch({.grid = {static_cast<unsigned>(schedule.work_tiles)},
                        .threads = block.threads,
                        .shared_bytes = block.shared_bytes,
                        .stream = stream,
                        .pdl = true},
                       DecodeParams{.first_token_tile = 0,
                                    .first_channel_tile = 0,
                                    .lookahead = 0,
                                    .pace = 0,
                                    .delays_pdl_trigger = true,
                                    .schedule = schedule});
}

void check_can_quantize(const Gemm& gemm, const Problem& problem) {
  const Tile& tile = gemm.tile();
  if (tile.split_k > 1 && !gemm.splits_in_cluster())
    throw std::invalid_argument("tile: a split without clusters cannot quantize its input");
  const bool holds_rows =
      tile.family == Family::kDecode && tile.split_k == 1 && tile.threadblock.k >= problem.weight.k;
  if (problem.m > kMaxSharedTokens && !holds_rows)
    throw std::invalid_argument("tile: to quantize over two tokens, a block must span all of K");
}

void launch(const Gemm& gemm, const Problem& problem, void* workspace, arch::Stream stream) {
  if (gemm.grouping().present()) return launch_grouped(gemm, problem, stream);
  const Tile& tile = gemm.tile();
  if (problem.x.awaits_quantizing()) check_can_quantize(gemm, problem);
  DecodeParams params = params_of(gemm, problem, workspace);
  const BlockResources block = resources_of(gemm, params.schedule);
  const int token_tiles = ceil_div(int64_t{problem.m}, tile.threadblock.m);
  const int channel_tiles = params.schedule.order.size() / token_tiles;
  for (int z = 0; z < token_tiles; z += kMaxBlocks)
    for (int y = 0; y < channel_tiles; y += kMaxBlocks) {
      params.first_token_tile = z, params.first_channel_tile = y;
      gemm.kernel().launch({.grid = {static_cast<unsigned>(tile.split_k),
                                     static_cast<unsigned>(min(channel_tiles - y, kMaxBlocks)),
                                     static_cast<unsigned>(min(token_tiles - z, kMaxBlocks))},
                            .threads = block.threads,
                            .shared_bytes = block.shared_bytes,
                            .stream = stream,
                            .cluster = gemm.splits_in_cluster() ? tile.split_k : 1,
                            .pdl = true},
                           params);
    }
  launch_sum_splits(params.schedule, stream);
}

}  // namespace

const FamilyLauncher kStreamingLauncher{resources, launch};

}  // namespace mixgemm
