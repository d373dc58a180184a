// A whole `linear` call: whatever its activations need first, and then the product.
#pragma once

#include "core/storage.h"
#include "device/gemm.h"

namespace mixgemm {

// Whether and how x is quantized.
struct InputCoding {
  Quantization quantization = Quantization::kNone;
  Scalar code_type = Scalar::kInt8;  // or kE4m3
  bool widened = false;              // the GEMM kernel takes float16, so the codes become that
};

// Everything about a call but its addresses.
struct LinearForm {
  WeightStorage weight;
  int m, k;
  // [m][k] of any floating-point type and strides, or the one-byte codes of Activations. Of its
  // address, only the alignment matters.
  Matrix x;
  InputCoding coding;
  bool fuses_quantizer;  // the GEMM kernel quantizes x, which kernels_can_read
  Epilogue epilogue;
};

struct LinearAddresses {
  const uint8_t* weight;
  void* x;
  const float* x_scales;  // if x is codes
  const void* bias;
  const void* residual;
  void* out;
  uint8_t* scratch;
};

// Planned once, and then launched from any thread.
class Linear {
 public:
  Linear(const LinearForm& form, const Gemm& gemm);

  // Whether the GEMM kernels can read a 16-bit x as it lies.
  static bool kernels_can_read(const WeightStorage& weight, const Matrix& x, int k);

  const LinearForm& form() const { return form_; }

  size_t scratch_bytes() const { return scratch_bytes_; }
  BlockResources resources() const { return gemm_.resources(problem_); }

  // On the current device. Neither synchronizes nor allocates.
  void launch(const LinearAddresses& addresses, arch::Stream stream) const;

 private:
  // The kernel that rewrites x into the scratch. That holds the rewritten x and its scales, then
  // the widened x and its scales, and then the GEMM's workspace.
  enum class Prelude { kNone, kPrepare, kQuantize, kGatherCodes };

  static Prelude choose_prelude(const LinearForm& form);
  static Problem describe_problem(const LinearForm& form, Prelude prelude);
  void launch_prelude(const LinearAddresses& addresses, float* scales, arch::Stream stream) const;
  // Gives the scales of the widened rows.
  const float* launch_widening(const void* codes, const float* scales, uint8_t* scratch,
                               arch::Stream stream) const;

  LinearForm form_;
  Prelude prelude_;
  Problem problem_;
  Gemm gemm_;
  size_t scales_at_, widened_at_, widened_scales_at_, workspace_at_, scratch_bytes_;
  bool makes_scales_;
};

}  // namespace mixgemm
