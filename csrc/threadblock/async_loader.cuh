// Fills pipeline stages with cp.async, 16 bytes a thread at a time.
#pragma once

#include "arch/memory.cuh"
#include "core/schedule.h"
#include "core/stage.h"

namespace mixgemm {

// Rows past the last token or strip repeat it, and their sums are dropped. Columns past the end of
// the block's K are left alone, since no warp reads them.
template <class Config, int Threads>
class AsyncLoader {
  using Input = typename Config::Input;
  static constexpr int kTokens = Config::kBlockTokens;
  static constexpr int kStrips = Config::kBlockChannels / kStripChannels;
  static constexpr int kUnitColumns = 16 / sizeof(Input);
  static constexpr int kTokenUnits = Config::kBlockDepth / kUnitColumns;
  static constexpr int kStripUnits = Config::kBlockDepth * Config::kBits / 8;
  static constexpr int kTokenCopies = ceil_div(kTokens * kTokenUnits, Threads);
  static constexpr int kCodeCopies = kStrips * kStripUnits / Threads;
  static_assert(Threads % kTokenUnits == 0, "a thread keeps to one column of the activations");
  static_assert(kStrips * kStripUnits % Threads == 0);

 public:
  __device__ AsyncLoader(const Schedule& schedule, const StageLayout& layout,
                         const BlockPosition& block)
      : schedule_(schedule), layout_(layout), block_(block) {
    const Problem& problem = schedule.problem;
#pragma unroll
    for (int i = 0; i < kTokenCopies; ++i) {
      const int token = lesser(block.first_token + token_of(i), problem.m - 1);
      tokens_[i] = static_cast<const Input*>(problem.x.data) + token * problem.x.stride;
    }
  }

  // The stage that starts at column `first`, of a block whose K ends at `end`.
  __device__ void load(uint8_t* stage, int first, int end) const {
    load_codes(stage + layout_.codes_at, first, end);
    load_activations(stage, first);
    if constexpr (Config::kGrouped) load_records(stage + layout_.records_at, first);
    if (Config::kInteger && Config::kGrouped && schedule_.problem.x.block_scales)
      load_block_scales(stage + layout_.scales_at, first, end);
  }

 private:
  __device__ static int token_of(int copy) {
    return threadIdx.x / kTokenUnits + copy * (Threads / kTokenUnits);
  }

  __device__ uint32_t strip_of(int strip) const {
    return lesser(block_.first_strip + strip, schedule_.strips - 1);
  }

  __device__ void load_activations(uint8_t* panels, int first) const {
    const int unit = threadIdx.x % kTokenUnits, column = first + unit * kUnitColumns;
    const bool inside =
        column < (Config::kInteger ? schedule_.problem.weight.k : schedule_.problem.x.k);
#pragma unroll
    for (int i = 0; i < kTokenCopies; ++i)
      if (kTokens * kTokenUnits % Threads == 0 || token_of(i) < kTokens)
        arch::copy_async(
            panels + unit / 8 * kTokens * kPanelBytes + panel_offset(token_of(i), unit % 8),
            tokens_[i] + (inside ? column : 0), inside);
  }

  __device__ void load_codes(uint8_t* codes, int first, int end) const {
    constexpr int kColumnBytes = kStripChannels * Config::kBits / 8;
    const uint8_t* from = schedule_.codes + int64_t{first} * kColumnBytes;
#pragma unroll
    for (int i = 0; i < kCodeCopies; ++i) {
      const uint32_t index = i * Threads + threadIdx.x, offset = index % kStripUnits * 16;
      if (Config::kBlockDepth <= kChunkDepth ||
          first + static_cast<int>(offset / kColumnBytes) < end)
        arch::copy_async(
            codes + 16 * index,
            from + strip_of(index / kStripUnits) * schedule_.strip_code_bytes + offset);
    }
  }

  // The threads are dealt out evenly among the strips.
  __device__ void load_records(uint8_t* records, int first) const {
    constexpr int kSharers = Threads / kStrips;
    const int strip = threadIdx.x / kSharers;
    const uint32_t start = schedule_.group_of_step(first / kStepDepth) * schedule_.record_bytes;
    const int bytes = lesser<int>(layout_.strip_record_bytes, schedule_.strip_record_bytes - start);
    const uint8_t* from =
        schedule_.records + strip_of(strip) * schedule_.strip_record_bytes + start;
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
  const Input* tokens_[kTokenCopies];
};

}  // namespace mixgemm
