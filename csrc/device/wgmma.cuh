// Launches the wgmma family.
#pragma once

#include <stdexcept>

#include "arch/launch.h"
#include "device/schedule.h"
#include "device/wgmma_maps.h"
#include "kernel/wgmma.cuh"

namespace mixgemm::wgmma {

template <class Config>
struct Launcher {
  static constexpr Family kFamily = Family::kWgmma;

  static size_t workspace_bytes(const Tile&, const Problem&) { return 0; }

  static int shared_bytes(const Tile& tile, const Problem& problem) {
    return shared_bytes_of(params_of(tile, problem));
  }

  static void launch(const Tile& tile, const Problem& problem, void*, arch::Stream stream) {
    const arch::Kernel& kernel = arch::kernel<wgmma_gemm<Config>>();
    if (!kernel.has_hopper_code()) throw std::invalid_argument("tile: wgmma needs a Hopper GPU");
    WgmmaParams params = params_of(tile, problem);
    describe_inputs(params, tile);
    if (params.persistent) describe_output(params, tile);
    const int consumers = params.schedule.warps_n.value() * params.schedule.slices;
    arch::Launch launch{.threads = 128 * consumers + WgmmaRoles<Config>::kProducerThreads,
                        .shared_bytes = shared_bytes_of(params),
                        .stream = stream,
                        .cluster = tile.split_k,
                        .pdl = true};
    const int resident = params.persistent ? resident_blocks(launch) : params.units;
    launch.grid.x = min(params.units, resident);
    kernel.launch(launch, params);
  }

 private:
  static constexpr int kPacedBytesPerCycle = 1700;  // what DRAM delivers

  static int resident_blocks(const arch::Launch& launch) {
    const int sms = arch::multiprocessors();
    const int by_registers =
        512 / WgmmaRoles<Config>::kRegistersAtLaunch / ceil_div(launch.threads, 128);
    const int by_memory = (228 << 10) / (launch.shared_bytes + 1024);
    return sms * max(min(by_registers, by_memory), 1);
  }

  static bool persists(const Tile& tile, const Schedule& schedule) {
    const Problem& problem = schedule.problem;
    const Epilogue& epilogue = problem.epilogue;
    const bool scales_fit =
        Config::kInteger || (epilogue.out_type == problem.x.type && !epilogue.row_scales);
    const int width = epilogue.gated ? schedule.pairs : problem.weight.n;
    const bool aligned = is_output_aligned(problem, 8) && epilogue.out_stride >= width;
    const bool silu_gate = !Config::kInteger && epilogue.gated &&
                           epilogue.activation == ActivationFunction::kSilu && !epilogue.residual;
    return WgmmaRoles<Config>::kMayPersist && tile.split_k == 1 && schedule.slices == 1 &&
           (schedule.plain_output || silu_gate) && scales_fit && aligned;
  }

  // What DRAM delivers for one stage of every running block. Tiles of tokens share their weights.
  static int64_t fresh_stage_bytes(const Tile& tile, const Problem& problem) {
    const auto [m, n, k] = tile.threadblock;
    const int sharers = min<int>(ceil_div(int64_t{problem.m}, m), TileOrder::kBand);
    const int64_t channels = min<int64_t>(int64_t{problem.weight.n} * tile.split_k,
                                          arch::multiprocessors() * n / sharers);
    return channels * k * Config::kBits / 8;
  }

  static WgmmaParams params_of(const Tile& tile, const Problem& problem) {
    const Schedule schedule =
        make_schedule(tile, problem,
                      {.writer_width = kWgmmaWriterWidth,
                       .scales_output = kNeedsChannelFactor<typename Config::Input>,
                       .sum_unit = kUnpackedUnit<typename Config::Input>,
                       .clusters = true,
                       .workspace = nullptr});
    const StageLayout layout(problem, tile.threadblock);
    const bool persistent = persists(tile, schedule);
    const int pipeline_bytes = tile.stages * layout.bytes;
    const int barriers_at =
        persistent ? pipeline_bytes + schedule.warps_n.value() * TmaEpilogue<Config>::kBytes
                   : max(pipeline_bytes, schedule.reduction.bytes());
    return {.schedule = schedule,
            .layout = layout,
            .pipeline = {tile.stages, layout.bytes, barriers_at},
            .units = schedule.order.size() * tile.split_k,
            .pace = static_cast<int>(fresh_stage_bytes(tile, problem) / kPacedBytesPerCycle),
            .persistent = persistent};
  }

  static int shared_bytes_of(const WgmmaParams& params) {
    return params.pipeline.barriers_at + 2 * sizeof(uint64_t) * params.pipeline.stages;
  }
};

}  // namespace mixgemm::wgmma
