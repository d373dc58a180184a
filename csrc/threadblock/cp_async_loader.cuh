// Fills pipeline stages with cp.async, 16 bytes a thread at a time.
#pragma once

#include "arch/memory.cuh"
#include "core/schedule.h"
#include "core/stage.h"
#include "warp/lane.cuh"

namespace mixgemm {

// A thread keeps to one column of the activations and one strip of the weight, so that it carries
// just a pointer for each from stage to stage. Rows past the last token arrive as zeros, and strips
// past the last repeat it. Columns past the end of the block's K are left alone: no warp reads
// them.
template <class Config, int Threads>
class CpAsyncLoader {
  using Element = typename Config::Element;
  static constexpr int kDepth = Config::kBlockDepth;
  static constexpr int kTokens = Config::kBlockTokens;
  static constexpr int kUnitColumns = 16 / sizeof(Element);
  static constexpr int kTokenUnits = kDepth / kUnitColumns;
  static constexpr int kTokensAtOnce = Threads / kTokenUnits;
  static constexpr int kStripThreads = Threads / (Config::kBlockChannels / kStripChannels);
  static constexpr int kColumnBytes = kStripChannels * Config::kBits / 8;
  static constexpr int kStripBytes = kDepth * kColumnBytes;
  static_assert(Threads % kTokenUnits == 0 && kTokens % kTokensAtOnce == 0);
  static_assert(kTokensAtOnce % 8 == 0, "a thread's rows share their swizzle");
  static_assert(kStripThreads >= 8, "whole lines of 128 bytes");

 public:
  __device__ CpAsyncLoader(const Schedule& schedule, const StageLayout& layout,
                           const WorkTile& work)
      : schedule_(schedule),
        layout_(layout),
        first_token_(work.first_token),
        column_(in_uniform_register(work.columns().first)),
        end_(in_uniform_register(work.columns().first + work.columns().count)) {
    const Activations& x = schedule.problem.x;
    const int unit = threadIdx.x % kTokenUnits, row = threadIdx.x / kTokenUnits;
    const int token = work.first_token + row;
    tokens_ =
        static_cast<const Element*>(x.data) + token * x.stride + column_ + unit * kUnitColumns;
    tokens_at_ = in_register(unit / 8 * kTokens * kPanelBytes + panel_offset(row, unit % 8));
    rows_left_ = in_register(work.end_token - token);

    const int64_t expert = schedule.expert_offset(work.expert);
    const int own = threadIdx.x / kStripThreads;
    const uint32_t strip = min(work.first_strip + own, schedule.strips - 1);
    codes_ = schedule.codes + expert + strip * schedule.strip_code_bytes +
             int64_t{column_} * kColumnBytes + lane_offset();
    codes_at_ = in_register(layout.codes_at + own * kStripBytes + lane_offset());
    records_ = in_register(schedule.records + expert + strip * schedule.strip_record_bytes +
                           lane_offset());
    records_at_ = in_register(layout.records_at + own * layout.strip_record_bytes + lane_offset());
  }

  // Starts the next stage's copies, as one group, which is empty once K is used up.
  __device__ void load(uint8_t* stage) {
    if (column_ < end_) {
      load_codes(stage);
      load_activations(stage);
      if constexpr (Config::kGroupScales) load_records(stage);
      if constexpr (Config::Input::kBlockScales) load_block_scales(stage + layout_.scales_at);
    }
    arch::commit_copies();
    column_ += kDepth, tokens_ += kDepth, codes_ += kStripBytes;
  }

 private:
  __device__ static int lane_offset() { return threadIdx.x % kStripThreads * 16; }

  __device__ void load_activations(uint8_t* stage) const {
    const Problem& problem = schedule_.problem;
    const int column = column_ + threadIdx.x % kTokenUnits * kUnitColumns;
    const int rows =
        column < (Config::Input::kQuantized ? problem.weight.k : problem.x.k) ? rows_left_ : 0;
    const Element* from = tokens_;
#pragma unroll
    for (int i = 0; i < kTokens; i += kTokensAtOnce) {
      arch::copy_async(stage + tokens_at_ + i * kPanelBytes, from, i < rows);
      from += kTokensAtOnce * problem.x.stride;
    }
  }

  __device__ void load_codes(uint8_t* stage) const {
#pragma unroll
    for (int offset = 0; offset < kStripBytes; offset += 16 * kStripThreads)
      if ((offset + 16 * kStripThreads <= kStripBytes || offset + lane_offset() < kStripBytes) &&
          (kDepth <= kChunkDepth || column_ + (offset + lane_offset()) / kColumnBytes < end_))
        arch::copy_async(stage + codes_at_ + offset, codes_ + offset);
  }

  __device__ void load_records(uint8_t* stage) const {
    const uint32_t start = schedule_.group_of_step(static_cast<uint32_t>(column_) / kStepDepth) *
                           schedule_.record_bytes;
    const int bytes = min<int>(layout_.strip_record_bytes, schedule_.strip_record_bytes - start);
    using Scales = typename Config::Scales;
    constexpr int kMaxBytes = ceil_div(kDepth, Scales::kMinGroupDepth) * Scales::kMaxRecordBytes;
    if constexpr (kMaxBytes <= 16 * kStripThreads) {
      if (lane_offset() < bytes) arch::copy_async(stage + records_at_, records_ + start);
    } else {
#pragma unroll 1
      for (int offset = 0; offset + lane_offset() < bytes; offset += 16 * kStripThreads)
        arch::copy_async(stage + records_at_ + offset, records_ + start + offset);
    }
  }

  __device__ void load_block_scales(uint8_t* scales) const {
    const int stride = block_scale_stride(schedule_.problem.m);
    const int column = column_ + threadIdx.x / (kTokens / 4) * kChunkDepth;
    const int token = min<int>(first_token_ + threadIdx.x % (kTokens / 4) * 4, stride - 4);
    if (column < min(end_, column_ + kDepth))
      arch::copy_async(
          scales + 16 * threadIdx.x,
          schedule_.problem.x.block_scales + int64_t{column / kChunkDepth} * stride + token);
  }

  const Schedule& schedule_;
  const StageLayout& layout_;
  int first_token_, column_, end_;
  const Element* tokens_;
  const uint8_t *codes_, *records_;
  int tokens_at_, codes_at_, records_at_;  // in a stage
  int rows_left_;
};

}  // namespace mixgemm
