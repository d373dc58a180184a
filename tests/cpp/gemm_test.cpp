// The GEMM kernels that are built into this program against float64, a case for each tile.
// --gtest_random_seed=N draws other problems.
#include "device/gemm.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <utility>

#include "core/gemm_params.h"
#include "gemm/trial.h"

namespace mixgemm::test {
namespace {

using enum Scalar;

const Form kForms[] = {
    {0, {}},
    {128, {kFloat16}},
    {128, {kBfloat16}},
    {384, {kFloat16}},
    {128, {kBfloat16}, true},
    {256, {kBfloat16}, true},
    {128, {kFloat16, kUint8}},
    {128, {kBfloat16, kUint8}},
    {256, {kFloat16, kUint8}},
    {16, {kFloat16, kUint8, kFloat32}},
    {32, {kFloat16, kUint8, kFloat16}},
    {32, {kNone, kUint8}},
    {32, {kBfloat16}},
    {32, {kFloat16, kUint8}},
    {64, {kFloat16}},
    {64, {kFloat16, kUint8}},
    {64, {kBfloat16, kUint8}},
    {80, {kFloat32, kFloat32, kFloat32}},
    {256, {kFloat32, kBfloat16, kBfloat16}},
};

Tile smallest_tile(const PrebuiltKernel& kernel) {
  const Spec& spec = kernel.spec;
  return {spec.family, spec.threadblock, spec.warp, spec.stages, 1};
}

// kForms, and in every type the unusual tables that have kernels of their own.
std::vector<Form> all_forms() {
  std::vector<Form> forms(std::begin(kForms), std::end(kForms));
  for (Scalar type : {kFloat16, kBfloat16, kFloat32}) {
    forms.insert(forms.end(), {{16, {type}}, {48, {type, kUint8}}});
    for (int group : {32, 128})
      forms.insert(forms.end(), {{group, {type, type}}, {group, {type, kNone, type}}});
  }
  return forms;
}

// Those that the kernel accepts, with each width and input.
std::vector<Form> forms_of(const PrebuiltKernel& kernel) {
  std::vector<Form> forms;
  for (Form form : all_forms())
    for (int bits : {4, 8})
      for (Scalar input : {kFloat16, kBfloat16, kInt8})
        for (Quantization quantization :
             {Quantization::kNone, Quantization::kRow, Quantization::kBlock}) {
          form.bits = bits, form.input = input, form.quantization = quantization;
          if (kernel.accepts(outline({&kernel, smallest_tile(kernel), 1, 1, 8, form, kFloat32})))
            forms.push_back(form);
        }
  return forms;
}

// Makes trials for one kernel, taking in turn the forms that it serves.
class Trials {
 public:
  Trials(const PrebuiltKernel& kernel, std::mt19937& random)
      : kernel_(kernel), random_(random), forms_(forms_of(kernel)) {
    std::shuffle(forms_.begin(), forms_.end(), random);
  }

  std::vector<Trial> all() {
    if (!takes_many_tokens()) return {quantizing(), quantizing(), quantizing_fragments()};
    return {shorter_than_the_pipeline(), ragged(), split_and_gated(), split_too_far()};
  }

  bool takes_many_tokens() const { return !integer() || form().input == kInt8; }

  // More tiles than run at once, in more than one band of tokens.
  Trial crowded() {
    constexpr int kTokenTiles = 9;
    const Tile tile = draw_tile(1);
    const int channel_tiles = ceil_div(2 * gpu_.sms + 1, kTokenTiles);
    const Shape block = tile.threadblock;
    return next(tile, {kTokenTiles * block.m - block.m / 2, channel_tiles * block.n - 6, 136});
  }

  // The same with an output that TMA can store, so that wgmma blocks are persistent.
  Trial persistent() {
    Trial trial = crowded();
    trial.n -= 10;
    trial.tile.threadblock.k = trial.tile.warp.k;
    trial.tile.stages = kernel_.spec.stages;
    if (integer()) trial.out_type = kBfloat16;
    trial.gated = !integer() && between(0, 1);
    if (trial.gated) trial.activation = ActivationFunction::kSilu;
    return trial;
  }

 private:
  bool integer() const { return form().quantization != Quantization::kNone; }
  Family family() const { return kernel_.spec.family; }
  int between(int least, int most) { return least + random_() % (most - least + 1); }
  Scalar any_float() { return std::array{kFloat16, kBfloat16, kFloat32}[between(0, 2)]; }

  Trial shorter_than_the_pipeline() {
    Trial trial = next(draw_tile(1), {1, between(1, 40), 8 * between(1, 16)});
    trial.out_type = kFloat32;
    return trial;
  }

  Trial ragged() {
    const Tile tile = draw_tile(1);
    const Shape block = tile.threadblock;
    Trial trial = next(tile, {block.m + between(1, 7), block.n + 2 * between(1, 20) + 1,
                              (tile.stages + 1) * block.k + 8 * between(1, 31)});
    trial.loose = true;
    return trial;
  }

  Trial split_and_gated() {
    const Tile tile = draw_tile(between(2, 4));
    const Shape block = tile.threadblock;
    Trial trial = next(tile, {between(1, block.m), 2 * between(1, block.n),
                              tile.split_k * block.k + 8 * between(1, 48)});
    trial.gated = true;
    trial.loose = between(0, 1);
    return with_epilogue(trial);
  }

  // Some blocks get no part of K. On Hopper, half of these also go without clusters.
  Trial split_too_far() {
    const Tile tile = draw_tile(between(5, 8));
    Trial trial = with_epilogue(
        next(tile, {tile.threadblock.m, between(1, tile.threadblock.n), 8 * between(1, 48)}));
    trial.residual_type = trial.out_type;
    trial.in_place = true;
    trial.sm80_features = family() != Family::kWgmma && between(0, 1);
    return trial;
  }

  Trial quantizing() {
    const Tile tile = draw_tile(1);
    Trial trial = next(tile, {between(1, kMaxSharedTokens), between(1, 50), 8 * between(1, 100)});
    trial.loose = between(0, 1);
    return with_epilogue(trial);
  }

  // Several tiles of tokens, and a K that leaves some warps with little or nothing.
  Trial quantizing_fragments() {
    if (family() == Family::kDp4a) return quantizing();
    const Tile tile = draw_tile(1);
    const auto [m, n, k] = tile.threadblock;
    return with_epilogue(next(tile, {between(3, 3 * m), between(1, 2 * n), 8 * between(1, k / 8)}));
  }

  Trial with_epilogue(Trial trial) {
    trial.out_type = any_float();
    trial.bias_type = any_float();
    trial.residual_type = any_float();
    trial.activation = static_cast<ActivationFunction>(between(0, 3));
    trial.row_scales = between(0, 1);
    return trial;
  }

  Trial plain(const Tile& tile, Shape shape, const Form& form) const {
    return {&kernel_, tile, shape.m, shape.n, shape.k, form, integer() ? kFloat32 : form.input};
  }

  Trial next(const Tile& tile, Shape shape) {
    ++turn_;
    return plain(tile, shape, form());
  }

  const Form& form(int ahead = 0) const { return forms_[(turn_ + ahead) % forms_.size()]; }

  // Any tile that the kernel runs and the GPU has room for, with the next trial's form.
  Tile draw_tile(int split_k) {
    for (int attempt = 0; attempt < 1000; ++attempt) {
      Tile tile = smallest_tile(kernel_);
      tile.split_k = split_k;
      if (family() != Family::kMma && !arrange_warps(tile)) continue;
      if (fits(tile)) return tile;
      if (attempt > 100 && split_k > 2) --split_k;
    }
    throw std::runtime_error("no tile of this kernel fits the GPU");
  }

  bool fits(const Tile& tile) const {
    const Problem problem = outline(plain(tile, tile.threadblock, form(1)));
    try {
      return Gemm(nullptr, kernel_.spec, tile, on_hopper()).resources(problem).shared_bytes <=
             gpu_.shared_bytes_per_block;
    } catch (const std::invalid_argument&) {
      return false;
    }
  }

  bool arrange_warps(Tile& tile) {
    const bool warpgroups = family() == Family::kWgmma;
    const int most = kernel_.spec.max_warps / (warpgroups ? 4 : 1);
    const int along_n = between(1, std::min(most, 4));
    const int along_k = tile.warp.k == kChunkDepth ? between(1, most / along_n) : 1;
    tile.threadblock = {tile.warp.m, along_n * tile.warp.n, along_k * tile.warp.k};
    if (warpgroups) tile.stages = between(2, 6);
    return warpgroups || 4 * along_k % (tile.warp.n / kStripChannels) == 0;
  }

  const PrebuiltKernel& kernel_;
  std::mt19937& random_;
  const arch::DeviceProperties gpu_ = arch::device_properties(arch::current_device());
  std::vector<Form> forms_;
  size_t turn_ = 0;
};

std::string case_of(const PrebuiltKernel& kernel) {
  const std::string name = kernel.name, tile = describe(smallest_tile(kernel));
  return tile + (name.starts_with(tile + "_fp16") || name.starts_with(tile + "_bf16") ? "_float"
                                                                                      : "_byte");
}

std::set<std::string> cases() {
  std::set<std::string> names;
  for (const PrebuiltKernel& kernel : prebuilt_kernels()) names.insert(case_of(kernel));
  return names;
}

class Kernels : public testing::TestWithParam<std::string> {};

TEST_P(Kernels, MatchFloat64) {
  if (GetParam().starts_with("wgmma") && !on_hopper()) GTEST_SKIP() << "needs sm_90a";
  int failures = 0;
  bool first = true;
  for (const PrebuiltKernel& kernel : prebuilt_kernels()) {
    if (case_of(kernel) != GetParam()) continue;
    // A kernel meets the same trials whichever others were built.
    std::vector<int> seed(kernel.name, kernel.name + std::strlen(kernel.name));
    seed.push_back(testing::GTEST_FLAG(random_seed));
    std::seed_seq sequence(seed.begin(), seed.end());
    std::mt19937 random(sequence);

    ASSERT_FALSE(forms_of(kernel).empty()) << kernel.name;
    Trials maker(kernel, random);
    std::vector<Trial> trials = maker.all();
    if (maker.takes_many_tokens() && std::exchange(first, false))
      trials.push_back(kernel.spec.family == Family::kWgmma ? maker.persistent() : maker.crowded());
    for (const Trial& trial : trials) {
      std::string report;
      ASSERT_NO_THROW(report = run(trial, random)) << describe(trial);
      if (report.empty()) continue;
      ADD_FAILURE() << describe(trial) << "\n" << report;
      ASSERT_LT(++failures, 6) << "giving up";
    }
  }
}

TEST(Tiles, DivideKOnlyInWholeChunks) {
  for (const PrebuiltKernel& kernel : prebuilt_kernels()) {
    if (kernel.spec.family == Family::kMma) continue;
    Tile tile = smallest_tile(kernel);
    tile.threadblock.k *= 2;
    if (tile.warp.k == kChunkDepth)
      EXPECT_NO_THROW(Gemm(kernel.kernel, kernel.spec, tile, true)) << describe(tile);
    else
      EXPECT_THROW(Gemm(kernel.kernel, kernel.spec, tile, true), std::invalid_argument)
          << describe(tile);
  }
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Kernels);
INSTANTIATE_TEST_SUITE_P(Gemm, Kernels, testing::ValuesIn(cases()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace mixgemm::test
