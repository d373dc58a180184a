#include "device/linear.h"

#include <stdexcept>

#include "core/gemm_params.h"
#include "device/integer.h"
#include "device/rearrange.h"

namespace mixgemm {
namespace {

constexpr int kVectorBytes = 16;
constexpr int kVectorValues = 8;
constexpr int kScratchAlignment = 128;

}  // namespace

Linear::Linear(const LinearForm& form, const Gemm& gemm)
    : form_(form),
      prelude_(choose_prelude(form)),
      problem_(describe_problem(form, prelude_)),
      gemm_(gemm),
      makes_scales_(prelude_ == Prelude::kQuantize || size_of(form.x.type) > 2) {
  const auto after = [](size_t at, size_t bytes) {
    return at + round_up(bytes, kScratchAlignment);
  };
  const size_t m = form.m, values = m * problem_.x.stride;
  const bool widened = form.coding.widened;
  const bool blocks = form.coding.quantization == Quantization::kBlock;
  const size_t scales =
      blocks ? size_t{1} * form.weight.shape.chunks() * block_scale_stride(form.m) : m;
  scales_at_ =
      after(0, (prelude_ != Prelude::kNone) * values * (prelude_ == Prelude::kPrepare ? 2 : 1));
  widened_at_ = after(scales_at_, makes_scales_ * scales * sizeof(float));
  widened_scales_at_ = after(widened_at_, widened * values * sizeof(Half));
  workspace_at_ = after(widened_scales_at_, (widened && blocks) * m * sizeof(float));
  scratch_bytes_ = workspace_at_ + gemm_.workspace_bytes(problem_);
}

bool Linear::kernels_can_read(const WeightStorage& weight, const Matrix& x, int k) {
  return size_of(x.type) == 2 && !weight.gathered && x.column_stride == 1 && x.row_stride >= k &&
         x.row_stride % kVectorValues == 0 && k % kVectorValues == 0 &&
         reinterpret_cast<uintptr_t>(x.data) % kVectorBytes == 0;
}

Linear::Prelude Linear::choose_prelude(const LinearForm& form) {
  if (size_of(form.x.type) == 1)
    return form.weight.gathered ? Prelude::kGatherCodes : Prelude::kNone;
  if (form.coding.quantization == Quantization::kNone)
    return kernels_can_read(form.weight, form.x, form.k) ? Prelude::kNone : Prelude::kPrepare;
  if (form.fuses_quantizer && form.m > kMaxSharedTokens && form.coding.code_type != Scalar::kInt8)
    throw std::invalid_argument("a product quantizes at most two tokens to FP8 itself");
  return form.fuses_quantizer ? Prelude::kNone : Prelude::kQuantize;
}

Problem Linear::describe_problem(const LinearForm& form, Prelude prelude) {
  const int packed_k = form.weight.shape.k;
  if (form.coding.widened)
    return {
        form.m, {nullptr, packed_k, packed_k, Scalar::kFloat16}, form.weight.shape, form.epilogue};
  Activations x{nullptr, form.x.row_stride, form.k, form.x.type, form.coding.quantization};
  if (prelude == Prelude::kQuantize || size_of(x.type) == 1) x.type = form.coding.code_type;
  if (size_of(x.type) > 2) x.type = Scalar::kFloat16;
  x.k = size_of(x.type) == 1 || form.weight.gathered ? packed_k : round_up(form.k, kVectorValues);
  if (prelude != Prelude::kNone) x.stride = x.k;
  return {form.m, x, form.weight.shape, form.epilogue};
}

void Linear::launch(const LinearAddresses& addresses, arch::Stream stream) const {
  Problem problem = problem_;
  problem.weight = form_.weight.weight(addresses.weight);
  problem.x.data = addresses.x;
  problem.epilogue.out = addresses.out;
  problem.epilogue.bias = addresses.bias;
  problem.epilogue.residual = addresses.residual;

  const float* scales = addresses.x_scales;
  if (prelude_ != Prelude::kNone) {
    float* made_scales = reinterpret_cast<float*>(addresses.scratch + scales_at_);
    launch_prelude(addresses, made_scales, stream);
    problem.x.data = addresses.scratch;
    if (makes_scales_) scales = made_scales;
  }
  if (form_.coding.widened) {
    scales = launch_widening(problem.x.data, scales, addresses.scratch, stream);
    problem.x.data = addresses.scratch + widened_at_;
  }
  if (problem.x.quantization == Quantization::kBlock)
    problem.x.block_scales = scales;
  else
    problem.epilogue.row_scales = scales;
  gemm_.launch(problem, addresses.scratch + workspace_at_, stream);
}

void Linear::launch_prelude(const LinearAddresses& addresses, float* scales,
                            arch::Stream stream) const {
  const int m = form_.m, k = form_.k, width = problem_.x.k;
  const int32_t* columns = form_.weight.columns(addresses.weight);
  Matrix x = form_.x;
  x.data = addresses.x;
  auto* codes = reinterpret_cast<int8_t*>(addresses.scratch);
  auto* pairs = reinterpret_cast<uint32_t*>(addresses.scratch);

  if (prelude_ == Prelude::kPrepare)
    prepare_activations({x, m, k, columns, width, pairs, scales}, stream);
  else if (prelude_ == Prelude::kQuantize)
    quantize_activations(
        {x, m, k, width, form_.coding.quantization, codes, scales, columns, form_.coding.code_type},
        stream);
  else
    gather_codes({.from = x,
                  .from_packed = true,
                  .to = codes,
                  .to_packed = true,
                  .m = m,
                  .k = k,
                  .width = width,
                  .columns = columns},
                 stream);
}

const float* Linear::launch_widening(const void* codes, const float* scales, uint8_t* scratch,
                                     arch::Stream stream) const {
  const bool blocks = form_.coding.quantization == Quantization::kBlock;
  float* row_scales = reinterpret_cast<float*>(scratch + widened_scales_at_);
  widen_codes({.codes = static_cast<const Word4*>(codes),
               .code_type = form_.coding.code_type,
               .m = form_.m,
               .k = problem_.x.k,
               .block_scales = blocks ? scales : nullptr,
               .halves = reinterpret_cast<Word4*>(scratch + widened_at_),
               .row_scales = row_scales},
              stream);
  return blocks ? row_scales : scales;
}

}  // namespace mixgemm
