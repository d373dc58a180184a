// One product to run and check.
#pragma once

#include <random>
#include <string>

#include "device/prebuilt.h"

namespace mixgemm::test {

// How the weight and the activations are quantized.
struct Form {
  int group_size;
  RecordFormat format;
  bool small_bfloat16_scales = false;
  Quantization quantization = Quantization::kNone;
  int bits = 0;
  Scalar input = Scalar::kNone;  // 16 bits with a quantization has the kernel quantize
};

struct Trial {
  const PrebuiltKernel* kernel;
  Tile tile;
  int m, n, k;
  Form form;

  Scalar out_type;
  Scalar bias_type = Scalar::kNone;
  Scalar residual_type = Scalar::kNone;
  ActivationFunction activation = ActivationFunction::kNone;
  bool gated = false;
  bool row_scales = false;  // which quantization by rows implies
  bool in_place = false;    // the residual is the output

  // Loose arrays lie among NaNs, with gaps between rows and the least alignment allowed. The others
  // fill their allocations exactly, for the emulator and compute-sanitizer to watch.
  bool loose = false;
  bool sm80_features = false;

  int padded_k() const { return round_up(k, kChunkDepth); }
  int out_columns() const { return gated ? n / 2 : n; }
};

// The trial's problem without its arrays, which is enough to choose a kernel.
Problem outline(const Trial& trial);

// Whether the GPU runs the library's Hopper code.
bool on_hopper();

std::string describe(const Tile& tile);
std::string describe(const Trial& trial);

// Runs the trial on random data, and returns what is wrong with the result, if anything.
std::string run(const Trial& trial, std::mt19937& random);

}  // namespace mixgemm::test
