// Launches the mma family.
#include "core/gemm_params.h"
#include "device/families.h"

namespace mixgemm {
namespace {

MmaParams params_of(const Gemm& gemm, const Problem& problem, void* workspace) {
  return {make_schedule(gemm, problem, kStagedWriterWidth, workspace),
          StageLayout(problem, gemm.tile().threadblock)};
}

BlockResources resources_of(const Gemm& gemm, const MmaParams& params) {
  return {32 * gemm.tile().multiplying_warps(), gemm.spec().registers,
          max(gemm.tile().stages * params.layout.bytes, params.schedule.reduction.bytes())};
}

BlockResources resources(const Gemm& gemm, const Problem& problem) {
  return resources_of(gemm, params_of(gemm, problem, nullptr));
}

void launch(const Gemm& gemm, const Problem& problem, void* workspace, arch::Stream stream) {
  const MmaParams params = params_of(gemm, problem, workspace);
  const BlockResources block = resources_of(gemm, params);
  gemm.kernel().launch({.grid = {static_cast<unsigned>(params.schedule.work_tiles)},
                        .threads = block.threads,
                        .shared_bytes = block.shared_bytes,
                        .stream = stream},
                       params);
  launch_sum_splits(params.schedule, stream);
}

}  // namespace

const FamilyLauncher kMmaLauncher{resources, launch};

}  // namespace mixgemm
