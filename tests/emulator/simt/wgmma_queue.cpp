#include "simt/wgmma_queue.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "simt/swizzle.h"

namespace mixgemm::emulator {
namespace {

// A signalling NaN, whose bits any arithmetic changes. As an int32 it is far from any true sum.
constexpr uint32_t kPendingAccumulator = 0x7fa5a5a5;

const WgmmaOperands& operands_of(void* const* lanes, int lane) {
  return *static_cast<const WgmmaOperands*>(lanes[lane]);
}

// Calls visit(column, half, unit) for each 16-byte unit of the B operand.
template <class Visit>
void for_each_unit(uint64_t descriptor, int width, Visit visit) {
  constexpr int kSpan = 128;
  if (descriptor >> 62 != 1) fail("only wgmma descriptors with the 128-byte swizzle are emulated");
  const uint32_t start = (descriptor & 0x3fff) * 16, eight_rows = (descriptor >> 32 & 0x3fff) * 16;
  if (start % (8 * kSpan) + sizeof(WgmmaDepth) > kSpan)
    fail("misaligned: wgmma's B operand must start in the first row of a swizzle pattern");
  const uint8_t* memory = shared_memory();
  const uint32_t last_row = start + (width / 8 - 1) * eight_rows + 7 * kSpan;
  check_shared("wgmma", memory + (last_row | (kSpan - 1)), 1);
  for (int column = 0; column < width; ++column) {
    const uint32_t row = start + column / 8 * eight_rows + column % 8 * kSpan;
    for (int half = 0; half < 2; ++half) {
      const uint8_t* unit = memory + swizzled(row + half * kSwizzleUnit, kSpan);
      visit(column, half, *reinterpret_cast<const Word4*>(unit));
    }
  }
}

bool differ(const Word4& a, const Word4& b) { return std::memcmp(&a, &b, sizeof(a)) != 0; }

// Calls visit(register, value) for each accumulator, in the layout of mma.sync.
template <class Accumulators, class Visit>
void for_each_accumulator(Accumulators& held, Visit visit) {
  for (int lane = 0; lane < 32; ++lane) {
    uint32_t* next = held.registers[lane];
    for (int column = lane % 4 * 2; column < held.width; column += 8) {
      for (int i = 0; i < 4; ++i)
        visit(*next++, held.columns[column + i % 2][lane / 4 + i / 2 * 8]);
    }
  }
}

}  // namespace

void WgmmaQueue::issue(void* const* lanes, int64_t group) {
  const WgmmaOperands& first = operands_of(lanes, 0);
  Pending& wgmma = pending_.emplace_back();
  wgmma.group = group;
  wgmma.accumulators = first.accumulators;
  wgmma.descriptor = first.b;
  for (int lane = 0; lane < 32; ++lane) {
    const WgmmaOperands& own = operands_of(lanes, lane);
    if (own.b != first.b || own.add != first.add || own.width != first.width ||
        own.input != first.input)
      fail("the lanes of a warp disagree about a wgmma");
    wgmma.a_registers[lane] = own.a;
    wgmma.a[lane] = *own.a;
  }
  wgmma.b.resize(first.width);
  for_each_unit(first.b, first.width,
                [&](int column, int half, const Word4& unit) { wgmma.b[column][half] = unit; });

  std::vector<WgmmaColumn>& columns = take_accumulators(lanes).columns;
  if (!first.add) std::ranges::fill(columns, WgmmaColumn{});
  add_wgmma_product(first.input, wgmma.a, wgmma.b.data(), columns.data(), first.width);
}

void WgmmaQueue::retire_before(int64_t group) {
  auto wgmma = pending_.begin();
  for (; wgmma != pending_.end() && wgmma->group < group; ++wgmma) {
    for_each_unit(wgmma->descriptor, wgmma->b.size(), [&](int column, int half, const Word4& unit) {
      if (differ(unit, wgmma->b[column][half]))
        fail("shared memory changed while a pending wgmma was reading it");
    });
    for (int lane = 0; lane < 32; ++lane) {
      if (differ(*wgmma->a_registers[lane], wgmma->a[lane]))
        fail("the A registers of a pending wgmma were overwritten");
    }
    release_accumulators(wgmma->accumulators);
  }
  pending_.erase(pending_.begin(), wgmma);
}

WgmmaQueue::Accumulators& WgmmaQueue::take_accumulators(void* const* lanes) {
  const WgmmaOperands& first = operands_of(lanes, 0);
  for (Accumulators& held : accumulators_) {
    if (held.registers[0] != first.accumulators) continue;
    if (held.width != first.width) fail("pending wgmmas of different widths share accumulators");
    ++held.users;
    return held;
  }
  Accumulators& held = accumulators_.emplace_back();
  for (int lane = 0; lane < 32; ++lane)
    held.registers[lane] = operands_of(lanes, lane).accumulators;
  held.width = first.width;
  held.users = 1;
  held.columns.resize(first.width);
  for_each_accumulator(held, [](uint32_t& in_register, uint32_t& value) {
    value = std::exchange(in_register, kPendingAccumulator);
  });
  return held;
}

void WgmmaQueue::release_accumulators(const uint32_t* first_lane) {
  const auto held = std::ranges::find(accumulators_, first_lane,
                                      [](const Accumulators& each) { return each.registers[0]; });
  if (--held->users > 0) return;
  uint32_t changed_bits = 0;
  for_each_accumulator(*held, [&](uint32_t& in_register, uint32_t value) {
    changed_bits |= std::exchange(in_register, value) ^ kPendingAccumulator;
  });
  if (changed_bits) fail("the accumulators of a pending wgmma were overwritten");
  accumulators_.erase(held);
}

}  // namespace mixgemm::emulator
