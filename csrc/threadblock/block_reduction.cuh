// Adds up the accumulators of a block's warps, and of the blocks of a split-K, for one work tile.
//
// Every warp stores its accumulators to shared memory, as [slice of K][token][pair of channels],
// and after one barrier the slices are added in order. In a cluster each token then has an owner
// block. Every block sends its partial sums to the owner, which adds them in order of rank. Without
// clusters the partial sums go to the workspace, for a second kernel. All of it is float32, with no
// atomics, and gives the same bits every time.
#pragma once

#include "arch/cluster.cuh"
#include "threadblock/epilogue.cuh"
#include "warp/lane.cuh"

namespace mixgemm {

// Adds `count` vectors, `stride` pairs apart, in order. The loads of a batch are in flight
// together.
template <int Width, class Stride>
__device__ inline PairSums<Width> add_in_order(const Float2* first, int count, Stride stride) {
  constexpr int kBatch = Width == 1 ? 4 : 2;
  PairSums<Width> total = *reinterpret_cast<const PairSums<Width>*>(first);
  const auto add = [&]<int Most>(int from, int left) {
    PairSums<Width> parts[Most] = {};
#pragma unroll
    for (int b = 0; b < Most; ++b)
      if (b < left)
        parts[b] = *reinterpret_cast<const PairSums<Width>*>(first + (from + b) * stride);
#pragma unroll
    for (int b = 0; b < Most; ++b)
#pragma unroll
      for (int i = 0; i < 2 * Width; ++i) total[i / 2][i % 2] += parts[b][i / 2][i % 2];
  };
  const int odd = (count - 1u) % kBatch;
  add.template operator()<kBatch - 1>(1, odd);
#pragma unroll 1
  for (int from = 1 + odd; from < count; from += kBatch)
    add.template operator()<kBatch>(from, kBatch);
  return total;
}

// A lone warp issues an instruction about every five cycles, and the kernel ends only with its last
// block. So the host works out the layout, and scales and biases are requested early.
template <int Width, OutputScaling Scaling, bool Grouped>
class BlockReduction {
 public:
  __device__ BlockReduction(const Schedule& schedule, const WorkTile& work)
      : schedule_(schedule),
        layout_(schedule.reduction),
        memory_(reinterpret_cast<Float2*>(arch::shared_memory_in_register())),
        work_(work),
        tokens_(min(schedule.block_tokens, work.tokens())),
        row_(layout_.columns.quotient(threadIdx.x)),
        column_(Width * layout_.columns.remainder(threadIdx.x)),
        writer_(schedule, work.first_strip * kStripPairs + column_, work.expert) {
    const bool idle = row_ >= layout_.rows_at_once || writer_.first_pair() >= schedule.pairs;
    const int token = row_ * layout_.owners + (schedule.clustered ? work.rank : 0);
    token_ = idle ? tokens_ : token;
  }

  // After pdl_wait. The row scales may be in shared memory.
  __device__ void request_terms(const float* row_scales) {
    writer_.terms.request_bias();
    row_scales_ = row_scales;
    row_scale_ = row_scale(token_);
  }

  // Tells the cluster that this block is running, and has room for the others' partial sums.
  __device__ void expect_peer_partials() const {
    if constexpr (arch::kHasClusters) {
      if (!schedule_.clustered) return;
      if (threadIdx.x == 0) {
        const int owned = schedule_.split.quotient(tokens_ + layout_.owners - 1 - work_.rank);
        const int senders = layout_.owners - kKeepsOwnSums;
        arch::expect_stores(barrier(),
                            owned * senders * layout_.columns.value() * sizeof(PairSums<Width>));
      }
      arch::cluster_arrive();
    }
  }

  // A narrow tile has room only for the tokens that there are.
  template <int Strips, int Tiles>
  __device__ void store(const Float4 (&accumulators)[Strips][Tiles],
                        const WarpPosition& warp) const {
    const int place = warp.slice * layout_.slice_pairs +
                      (warp.token + 2 * lane_in_quad()) * layout_.pitch + warp.strip * kStripPairs +
                      quad_index();
#pragma unroll
    for (int i = 0; i < 2 * Tiles; ++i) {
      const int token = i / 2 * 8 + i % 2;
      if (Width == 1 && token + 2 * lane_in_quad() >= tokens_) continue;
#pragma unroll
      for (int s = 0; s < Strips; ++s)
        memory_[place + token * layout_.pitch + s * kStripPairs] = {
            accumulators[s][i / 2][i % 2], accumulators[s][i / 2][2 + i % 2]};
    }
  }

  // `sync` is a barrier among the threads that multiply, which all call this.
  template <class Sync>
  __device__ void finish(Sync sync) {
    writer_.terms.resolve();
    sync();
    if constexpr (arch::kHasClusters) {
      if (schedule_.clustered) exchange(sync);
    }
    if (schedule_.plain_output) [[likely]] {
      for_each_token([&](const PairSums<Width>& sums, float row_scale) {
        writer_.write_plain(work_.output_row(token_), sums, row_scale);
      });
    } else {
      for_each_token([&](const PairSums<Width>& sums, float row_scale) {
        const int token = work_.output_row(token_);
        if (!schedule_.workspace) return writer_.write(token, sums, row_scale);
        const int64_t index =
            workspace_index(schedule_.problem, work_.rank, token, writer_.first_pair());
        writer_.write_partial(schedule_.workspace + index, sums);
      });
    }
  }

 private:
  // Stores through the cluster take about 7 bytes a cycle, even to the block itself. Plain ones
  // need a barrier instead, which costs more for the few sums of a decode tile.
  static constexpr bool kKeepsOwnSums = Width > 1;

  __device__ uint64_t* barrier() const {
    return reinterpret_cast<uint64_t*>(memory_ + layout_.barrier_at);
  }

  __device__ float row_scale(int token) const {
    if (!row_scales_ || token >= tokens_) return 1;
    return row_scales_[Grouped ? work_.input_row(token) : work_.first_token + token];
  }

  template <class Visit>
  __device__ void for_each_token(Visit visit) {
    int source =
        row_ * layout_.pitch + column_ + (schedule_.clustered ? layout_.peer_partials_at : 0);
#pragma unroll 1
    for (; token_ < tokens_; token_ += layout_.token_step) {
      if (!Grouped || token_ >= work_.skipped_tokens)
        visit(add_in_order<Width>(memory_ + source, layout_.final_parts, layout_.final_stride),
              row_scale_);
      source += layout_.rows_at_once * layout_.pitch;
      row_scale_ = row_scale(token_ + layout_.token_step);
    }
  }

  // Distributed shared memory is slow, so only each block's total crosses it.
  template <class Sync>
  __device__ void exchange(Sync sync) const {
    arch::cluster_wait();
    Float2* peer_partials =
        memory_ + layout_.peer_partials_at + work_.rank * layout_.final_stride + column_;
#pragma unroll 1
    for (int token = row_; token < tokens_ && row_ < layout_.rows_at_once;
         token += layout_.rows_at_once) {
      const PairSums<Width> sums = add_in_order<Width>(memory_ + token * layout_.pitch + column_,
                                                       schedule_.slices, layout_.slice_pairs);
      Float2* to = peer_partials + schedule_.split.quotient(token) * layout_.pitch;
      if (const int owner = schedule_.split.remainder(token); !kKeepsOwnSums || owner != work_.rank)
        arch::store_to_block(to, barrier(), owner, sums);
      else
        *reinterpret_cast<PairSums<Width>*>(to) = sums;
    }
    if constexpr (kKeepsOwnSums) sync();
    arch::wait_for_stores(barrier());
  }

  const Schedule& schedule_;
  const ReductionLayout& layout_;
  Float2* memory_;
  WorkTile work_;
  int tokens_, row_, column_;
  OutputWriter<Width, Scaling, Grouped> writer_;
  int token_;  // this thread's next
  const float* row_scales_ = nullptr;
  float row_scale_ = 1;
};

}  // namespace mixgemm
