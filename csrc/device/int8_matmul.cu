#include "device/integer.h"
#include "device/spans.cuh"
#include "kernel/int8_matmul.cuh"

namespace mixgemm {
namespace {

// Every pipeline fits the 99 KB of sm_86 and sm_89. Warps of 64 x 64 keep ldmatrix from limiting
// the MMA rate; the smaller tiles are for problems that would leave SMs idle.
struct LargeTile {
  static constexpr Int8TileShape kShape{128, 128, 64, 64, 64, 4};
};
struct SmallTile {
  static constexpr Int8TileShape kShape{64, 64, 64, 32, 32, 4};
};
struct FewRowsTile {
  static constexpr Int8TileShape kShape{16, 64, 128, 16, 16, 8};
};
struct WideTile {
  static constexpr Int8TileShape kShape{64, 256, 64, 32, 64, 4};
};

template <class Config>
Int8MatmulParams cut(const Int8Product& product, int32_t* sums) {
  return {product, sums, static_cast<unsigned>(ceil_div(product.m, Config::kShape.m)),
          static_cast<unsigned>(ceil_div(product.n, Config::kShape.n))};
}

// Launches if the tile gives at least `least_blocks`.
template <class Config>
bool try_multiply(const Int8Product& product, int32_t* sums, unsigned least_blocks,
                  arch::Stream stream) {
  const Int8MatmulParams params = cut<Config>(product, sums);
  const unsigned blocks = params.row_tiles * params.column_tiles;
  if (blocks < least_blocks) return false;
  arch::launch<int8_matmul_kernel<Config>>({.grid = {blocks},
                                            .threads = Config::kShape.threads(),
                                            .shared_bytes = Config::kShape.pipeline_bytes(),
                                            .stream = stream,
                                            .pdl = true},
                                           params);
  return true;
}

template <class Config, int Columns, bool MayAdd>
void multiply_and_normalize(const NormalizedMatmulParams& params, arch::Stream stream) {
  const int64_t blocks = ceil_div(params.product.m, Config::kShape.m) * params.table.count;
  arch::launch<normalized_matmul_kernel<Config, Columns, MayAdd>>(
      {.grid = {static_cast<unsigned>(blocks)},
       .threads = Config::kShape.threads(),
       .shared_bytes = sizeof(StagedSums<Config>),
       .stream = stream,
       .pdl = true},
      params);
}

template <int Strips, int Columns, bool MayAdd>
void normalize_strips(const NormalizedMatmulParams& params, arch::Stream stream) {
  constexpr int kCluster = 4;
  const auto& alone = arch::kernel<normalized_strips_kernel<Strips, 1, Columns, MayAdd>>();
  const auto& spread = arch::kernel<normalized_strips_kernel<Strips, kCluster, Columns, MayAdd>>();
  const unsigned tiles = ceil_div(params.product.m, Int8Strip::kTokens);
  const unsigned segments = params.table.count;
  const bool has_room = tiles * segments * kCluster <= kFullGrid / 2 && spread.has_hopper_code();
  const int blocks = has_room ? kCluster : 1;
  (has_room ? spread : alone)
      .launch({.grid = {tiles * blocks, segments},
               .threads = 32 * kStripWarps / blocks,
               .shared_bytes = sizeof(StripMaxima),
               .stream = stream,
               .cluster = blocks,
               .pdl = true},
              params);
}

template <int Columns, bool MayAdd>
void choose_fused_tile(const NormalizedMatmulParams& params, int widest, arch::Stream stream) {
  const bool few_rows = params.product.m * params.table.count <= 2 * kFullGrid * Int8Strip::kTokens;
  if (few_rows && widest <= kStripsWidth)
    normalize_strips<1, Columns, MayAdd>(params, stream);
  else if (few_rows && widest <= 4 * kStripsWidth)
    normalize_strips<4, Columns, MayAdd>(params, stream);
  else if (widest <= SmallTile::kShape.n)
    multiply_and_normalize<SmallTile, Columns, MayAdd>(params, stream);
  else
    multiply_and_normalize<WideTile, Columns, MayAdd>(params, stream);
}

}  // namespace

void int8_matmul(const Int8Product& product, int32_t* sums, arch::Stream stream) {
  if (product.m > 64 && try_multiply<LargeTile>(product, sums, kFullGrid, stream)) return;
  if (product.m > 16 && try_multiply<SmallTile>(product, sums, kFullGrid / 2, stream)) return;
  try_multiply<FewRowsTile>(product, sums, 0, stream);
}

void normalized_matmul(const Int8Product& product, const Normalization& normalization,
                       std::span<const int> widths, arch::Stream stream) {
  const auto one_kind = [](int) { return 0; };
  for_each_table(widths, one_kind, [&](const SegmentTable& table, int widest) {
    const NormalizedMatmulParams params{product, normalization, table};
    if (!has_vectors(normalization, widths))
      choose_fused_tile<1, true>(params, widest, stream);
    else if (normalization.has_addends())
      choose_fused_tile<4, true>(params, widest, stream);
    else
      choose_fused_tile<4, false>(params, widest, stream);
  });
}

}  // namespace mixgemm
