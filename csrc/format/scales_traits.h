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
  // A record holds float32 scales, which can be used just as they were loaded.
  static constexpr bool kFloat32Scales = false;
  // A record's `scales` are relative to the channel's, which the epilogue applies.
  static constexpr bool kRelativeToChannel = false;
  // A group's terms take so long to work out that the lanes of a quad should share the work.
  static constexpr bool kDecodedOncePerQuad = false;
  static constexpr bool kDecodedWithBranches = false;
};

}  // namespace mixgemm
