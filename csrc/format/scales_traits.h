// What main loops ask of a scales type, with the usual answers. docs/formats.md has the rest.
#pragma once

#include "core/layout.h"

namespace mixgemm {

struct ScalesTraits {
  // Groups divide an atom evenly, so every stage has its records in the same places.
  static constexpr bool kGroupsDivideAtoms = false;
  // A record holds many groups, each of kMinGroupDepth.
  static constexpr bool kHasSubGroups = false;
  // A record has integer zero points, which the unpacker subtracts.
  static constexpr bool kHasZeroBytes = false;
  // A record gives zero points and offsets as floats.
  static constexpr bool kHasOffsets = false;
  // A record's `scales` are relative to the channel's, which the epilogue applies.
  static constexpr bool kRelativeToChannel = false;
  // The instruction that unpacks a code applies its scale too.
  static constexpr bool kScalesWhileUnpacking = false;
  // Every scale is a power of two, for 32 columns, and the type `Folded` puts it into 4-bit codes.
  static constexpr bool kPowersOfTwo = false;
};

}  // namespace mixgemm
