// Scaling by a largest magnitude, as both the quantizer and the normalizer do.
//
// A span is the run of values that share a scale, cut into pieces that one thread moves at once. A
// team of threads holds it in registers while they agree on the largest magnitude, so that memory
// is read once. A Span type gives:
//
//   kHeld                        the pieces that a thread can hold
//   pieces                       0 for a team with no work, which still takes part in barriers
//   Piece load(index)            requests a piece without waiting for it; zeros past the end
//   uint32_t measure(piece, i)   completes it, and gives the float32 bits of its largest magnitude
//   encoder(largest)             what store needs to know of the whole span
//   store(piece, i, encoder)
#pragma once

#include "arch/maximum.cuh"
#include "arch/simt.cuh"

namespace mixgemm {

inline constexpr int kMaxTeamThreads = 1024;

// The smallest team of at least `threads`, as a power of two.
constexpr int team_bits_for(int threads) {
  int bits = 0;
  while (1 << bits < min(threads, kMaxTeamThreads)) ++bits;
  return bits;
}

// How a launch deals spans to teams, in row order.
struct TeamLayout {
  int team_bits;  // a team is 2^team_bits threads
  int spans_per_row;
};

// Neighbouring threads, from one to a whole block. Nothing here assumes a warp's width.
class Team {
 public:
  // A slot for every warp, however narrow.
  static constexpr int shared_bytes(int block_threads) { return block_threads * sizeof(uint32_t); }

  __device__ explicit Team(int bits) : bits_(bits) {}

  __device__ int size() const { return 1 << bits_; }
  __device__ int rank() const { return threadIdx.x & (size() - 1); }
  __device__ int index_in_block() const { return threadIdx.x >> bits_; }
  __device__ int64_t index_in_grid() const {
    return int64_t{blockIdx.x} * (blockDim.x >> bits_) + index_in_block();
  }

  // The whole block calls this. Teams wider than a warp use shared memory, and may call it once.
  __device__ uint32_t maximum(uint32_t value) const {
    const int lanes = arch::warp_size();
    if (size() < lanes) {
      for (int distance = size() / 2; distance > 0; distance /= 2)
        value = max(value, arch::shuffle_xor(value, distance));
      return value;
    }
    value = arch::warp_max(value);
    if (size() == lanes) return value;

    const unsigned warps = size() / lanes, lane = threadIdx.x % lanes;
    auto* slots = reinterpret_cast<uint32_t*>(arch::shared_memory());
    if (lane == 0) slots[threadIdx.x / lanes] = value;
    arch::sync_block();
    // One pass, unless the warps are so narrow that a team has more of them than one has lanes.
    for (int first = 0; first < kMaxTeamThreads / lanes; first += lanes)
      value = max(value, slots[index_in_block() * warps + ((first + lane) & (warps - 1))]);
    return arch::warp_max(value);
  }

 private:
  int bits_;
};

// Which span a team of the grid has.
struct SpanPlace {
  int64_t row;
  int index;  // in the row

  __device__ SpanPlace(const Team& team, int spans_per_row) : row(team.index_in_grid()), index(0) {
    if (spans_per_row == 1) return;
    index = row % spans_per_row;
    row /= spans_per_row;
  }
};

// One thread's share of a span's first pieces. Neighbouring threads hold neighbouring pieces, so
// that accesses coalesce.
template <class Span>
class HeldPieces {
 public:
  __device__ HeldPieces(const Span& span, const Team& team) : span_(span), team_(team) {
#pragma unroll
    for (int i = 0; i < Span::kHeld; ++i) pieces_[i] = span_.load(index(i));
  }

  // Call it once, before store.
  __device__ uint32_t measure() {
    uint32_t largest = 0;
#pragma unroll
    for (int i = 0; i < Span::kHeld; ++i)
      largest = max(largest, span_.measure(pieces_[i], index(i)));
    return largest;
  }

  template <class Encoder>
  __device__ void store(const Encoder& encoder) const {
#pragma unroll
    for (int i = 0; i < Span::kHeld; ++i) {
      if (index(i) >= span_.pieces) return;
      span_.store(pieces_[i], index(i), encoder);
    }
  }

 private:
  __device__ int index(int i) const { return team_.rank() + i * team_.size(); }

  const Span& span_;
  const Team& team_;
  typename Span::Piece pieces_[Span::kHeld];
};

// Calls visit(piece, index, largest) for this thread's pieces beyond those that it can hold.
template <class Span, class Visit>
__device__ void for_each_excess_piece(const Span& span, const Team& team, Visit visit) {
  constexpr int kAtOnce = ceil_div(Span::kHeld, 4);
#pragma unroll 1
  for (int first = Span::kHeld * team.size(); first < span.pieces; first += kAtOnce * team.size()) {
    typename Span::Piece pieces[kAtOnce];
    const auto index = [&](int i) { return first + team.rank() + i * team.size(); };
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) pieces[i] = span.load(index(i));
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      if (index(i) < span.pieces) visit(pieces[i], index(i), span.measure(pieces[i], index(i)));
  }
}

// Encodes a span and returns its largest magnitude. What outgrows the team's registers is read
// twice.
template <class Span>
__device__ uint32_t encode_span(const Span& span, const Team& team) {
  uint32_t largest = 0;
  for_each_excess_piece(span, team, [&](auto&, int, uint32_t own) { largest = max(largest, own); });
  HeldPieces<Span> held(span, team);
  largest = team.maximum(max(largest, held.measure()));

  const auto encoder = span.encoder(largest);
  held.store(encoder);
  for_each_excess_piece(
      span, team, [&](auto& piece, int index, uint32_t) { span.store(piece, index, encoder); });
  return largest;
}

}  // namespace mixgemm
