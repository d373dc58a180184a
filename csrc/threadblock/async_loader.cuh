// Fills pipeline stages with cp.async, 16 bytes a thread at a time.
#pragma once

#include "arch/memory.cuh"
#include "core/schedule.h"
#include "core/stage.h"

namespace mixgemm {

// Rows past the last token or strip arrive as zeros. Columns past the end of the block's K are left
// alone, since no warp reads them. A thread keeps to one column of the activations and one of the
// codes, so that it needs just a pointer for each.
template <class Config, int Threads>
class AsyncLoader {
  using Input = typename Config::Input;
  static constexpr int kTokens = Config::kBlockTokens;
  static constexpr int kStrips = Config::kBlockChannels / kStripChannels;
  static constexpr int kUnitColumns = 16 / sizeof(Input);
  static constexpr int kTokenUnits = Config::kBlockDepth / kUnitColumns;
  static constexpr int kStripUnits = Config::kBlockDepth * Config::kBits / 8;
  static_assert(Threads % kTokenUnits == 0 && Threads % kStripUnits == 0);
  static constexpr int kTokensAtOnce = Threads / kTokenUnits;
  static constexpr int kStripsAtOnce = Threads / kStripUnits;
  static constexpr int kColumnBytes = kStripChannels * Config::kBits / 8;
  static_assert(kTokens % kTokensAtOnce == 0 && kStrips % kStripsAtOnce == 0);

 public:
  __device__ AsyncLoader(const Schedule& schedule, const StageLayout& layout,
                         const BlockPosition& block)
      : schedule_(schedule), layout_(layout), block_(block) {}

  // The stage that starts at column `first`, of a block whose K ends at `end`.
  __device__ void load(uint8_t* stage, int first, int end) const {
    load_codes(stage + layout_.codes_at, first, end);
    load_activations(stage, first);
    if constexpr (Config::kGrouped) load_records(stage + layout_.records_at, first);
    if (Config::kInteger && Config::kGrouped && schedule_.problem.x.block_scales)
      load_block_scales(stage + layout_.scales_at, first, end);
  }

 private:
  __device__ void load_activations(uint8_t* panels, int first) const {
    const Problem& problem = schedule_.problem;
    const int unit = threadIdx.x % kTokenUnits, column = first + unit * kUnitColumns;
    const int row = threadIdx.x / kTokenUnits, token = block_.first_token + row;
    const bool inside = column < (Config::kInteger ? problem.weight.k : problem.x.k);
    const Input* from =
        static_cast<const Input*>(problem.x.data) + token * problem.x.stride + column;
#pragma unroll
    for (int i = 0; i < kTokens; i += kTokensAtOnce, from += kTokensAtOnce * problem.x.stride)
      arch::copy_async(panels + unit / 8 * kTokens * kPanelBytes + panel_offset(row + i, unit % 8),
                       from, inside && token + i < problem.m);
  }

  __device__ void load_codes(uint8_t* codes, int first, int end) const {
    const int offset = threadIdx.x % kStripUnits * 16;
    if (Config::kBlockDepth > kChunkDepth && first + offset / kColumnBytes >= end) return;
    const int strip = block_.first_strip + threadIdx.x / kStripUnits;
    const uint8_t* from = schedule_.codes + strip * schedule_.strip_code_bytes +
                          int64_t{first} * kColumnBytes + offset;
#pragma unroll
    for (int i = 0; i < kStrips;
         i += kStripsAtOnce, from += kStripsAtOnce * schedule_.strip_code_bytes)
      arch::copy_async(codes + 16 * (i * kStripUnits + threadIdx.x), from,
                       strip + i < schedule_.strips);
  }

  // The threads are dealt out evenly among the strips.
  __device__ void load_records(uint8_t* records, int first) const {
    constexpr int kSharers = Threads / kStrips;
    const int strip = threadIdx.x / kSharers;
    const uint32_t start = schedule_.group_of_step(first / kStepDepth) * schedule_.record_bytes;
    const int bytes = lesser<int>(layout_.strip_record_bytes, schedule_.strip_record_bytes - start);
    const uint8_t* from =
        schedule_.records +
        lesser(block_.first_strip + strip, schedule_.strips - 1) * schedule_.strip_record_bytes +
        start;
#pragma unroll 1
    for (int offset = threadIdx.x % kSharers * 16; offset < bytes; offset += kSharers * 16)
      arch::copy_async(records + strip * layout_.strip_record_bytes + offset, from + offset);
  }

  __device__ void load_block_scales(uint8_t* scales, int first, int end) const {
    const int stride = block_scale_stride(schedule_.problem.m);
    const int column = first + threadIdx.x / (kTokens / 4) * kChunkDepth;
    const int token = lesser<int>(block_.first_token + threadIdx.x % (kTokens / 4) * 4, stride - 4);
    if (column < lesser(end, first + Config::kBlockDepth))
      arch::copy_async(
          scales + 16 * threadIdx.x,
          schedule_.problem.x.block_scales + int64_t{column / kChunkDepth} * stride + token);
  }

  const Schedule& schedule_;
  const StageLayout& layout_;
  BlockPosition block_;
};

}  // namespace mixgemm
