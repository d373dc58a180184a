// Launches the wgmma family.
#include "device/families.h"
#include "device/tensor_maps.h"

namespace mixgemm {
namespace {

constexpr int kPacedBytesPerCycle = 1700;  // what DRAM delivers
constexpr int kRegistersPerLane = 512;     // in each quarter of an SM
constexpr int kSharedBytesPerSm = 228 << 10, kReservedSharedBytes = 1024;
constexpr int64_t kMaxPrefetchBytes = 4 << 20;
constexpr int kPrefetchedShare = 5;           // of a smaller weight, a fifth
constexpr int kMemoryBoundColumnBytes = 128;  // of x, in a tile
constexpr int kSideBySideTiles = 4;           // of tokens, which read the same weights at one time

// Two blocks with two producer warps each fit an SM only if those land in different quarters. The
// narrow tiles of grouped products count on that.
int resident_blocks(const BlockResources& block, bool grouped) {
  const int threads = grouped ? block.threads : round_up(block.threads, 128);
  const int by_registers = kRegistersPerLane / block.registers * 128 / threads;
  const int by_memory = kSharedBytesPerSm / (block.shared_bytes + kReservedSharedBytes);
  return arch::multiprocessors() * max(min(by_registers, by_memory), 1);
}

// Whether TmaEpilogue can write this output.
bool persists(const Gemm& gemm, const Schedule& schedule) {
  const Problem& problem = schedule.problem;
  const Epilogue& epilogue = problem.epilogue;
  const bool quantized = problem.x.quantization != Quantization::kNone;
  const bool scales_fit =
      quantized || (epilogue.out_type == problem.x.type && !epilogue.row_scales);
  const int width = epilogue.gated ? schedule.pairs : problem.weight.n;
  const bool aligned = is_output_aligned(problem, 8) && epilogue.out_stride >= width;
  const bool grouped = gemm.grouping().present();
  const bool usual_gate = epilogue.gated && !epilogue.residual &&
                          (epilogue.activation == ActivationFunction::kSilu ||
                           epilogue.activation == ActivationFunction::kClampedSwiglu);
  return (grouped || WgmmaRoles(gemm.spec()).may_persist) && gemm.tile().split_k == 1 &&
         schedule.slices == 1 && (schedule.plain_output || usual_gate) && scales_fit && aligned;
}

// What DRAM delivers for one stage of every running block. Token tiles share their weights.
int64_t fresh_stage_bytes(const Tile& tile, const Problem& problem) {
  const auto [m, n, k] = tile.threadblock;
  const int sharers = min<int>(ceil_div(int64_t{problem.m}, m), TileOrder::kBand);
  const int64_t channels =
      min<int64_t>(int64_t{problem.weight.n} * tile.split_k, arch::multiprocessors() * n / sharers);
  return channels * k * problem.weight.bits / 8;
}

// The first stages queue behind a prefetch, so it pays only where DRAM is the limit.
int lookahead_of(const Tile& tile, const Problem& problem) {
  const int tokens = tile.threadblock.m;
  if (problem.m > tokens || tokens * size_of(problem.x.type) > kMemoryBoundColumnBytes) return 0;
  const int64_t bytes = min(code_bytes(problem.weight) / kPrefetchedShare, kMaxPrefetchBytes);
  return lookahead_for(bytes, tile, problem.weight);
}

WgmmaParams params_of(const Gemm& gemm, const Problem& problem) {
  const Tile& tile = gemm.tile();
  const Schedule schedule = make_schedule(gemm, problem, kStagedWriterWidth);
  const StageLayout layout(problem, tile.threadblock);
  const bool persistent = persists(gemm, schedule);
  const int pipeline_bytes = tile.stages * layout.bytes;
  const int barriers_at =
      persistent ? pipeline_bytes + schedule.warps_n.value() * output_box_bytes(tile.warp)
                 : max(pipeline_bytes, schedule.reduction.bytes());
  return {.maps = {},
          .out = {},
          .schedule = schedule,
          .layout = layout,
          .pipeline = {tile.stages, layout.bytes, barriers_at},
          .pace = 0,
          .lookahead = 0,
          .persistent = persistent,
          .evicts_weights = problem.m <= kSideBySideTiles * tile.threadblock.m};
}

BlockResources resources_of(const Gemm& gemm, const WgmmaParams& params) {
  const WgmmaRoles roles(gemm.spec());
  const int barrier_bytes = 2 * sizeof(uint64_t) * params.pipeline.stages;
  return {32 * gemm.tile().multiplying_warps() + roles.producer_threads, roles.registers_at_launch,
          params.pipeline.barriers_at + barrier_bytes};
}

BlockResources resources(const Gemm& gemm, const Problem& problem) {
  return resources_of(gemm, params_of(gemm, problem));
}

void launch(const Gemm& gemm, const Problem& problem, void*, arch::Stream stream) {
  const Tile& tile = gemm.tile();
  WgmmaParams params = params_of(gemm, problem);
  params.pace = fresh_stage_bytes(tile, problem) / kPacedBytesPerCycle;
  params.lookahead = lookahead_of(tile, problem);
  describe_inputs(params, tile);
  if (params.persistent) describe_output(params, tile);
  const BlockResources block = resources_of(gemm, params);
  const int work_tiles = params.schedule.work_tiles;
  const int resident = resident_blocks(block, gemm.grouping().present());
  const int blocks = params.persistent ? min(work_tiles, resident) : work_tiles;
  gemm.kernel().launch({.grid = {static_cast<unsigned>(blocks)},
                        .threads = block.threads,
                        .shared_bytes = block.shared_bytes,
                        .stream = stream,
                        .cluster = tile.split_k,
                        .pdl = true},
                       params);
}

}  // namespace

const FamilyLauncher kWgmmaLauncher{resources, launch};

}  // namespace mixgemm
