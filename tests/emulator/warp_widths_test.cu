// The reductions of the integer path give the same bits whatever a warp's width. ONNX Runtime's
// quantizer once assumed narrow subgroups, and gave garbage on GPUs with 64 lanes.
#include "support/block_normalize.cuh"

namespace mixgemm::test {
namespace {

class WarpWidth : public testing::TestWithParam<int> {
  void SetUp() override { emulator::warp_width = GetParam(); }
  void TearDown() override { emulator::warp_width = 32; }
};

TEST_P(WarpWidth, LeavesTheQuantizerAlone) {
  for (const Quantization quantization : {Quantization::kRow, Quantization::kBlock})
    for (const int k : {93, 256, 1024, 1234, 4096})
      check_quantizer({3, k, Scalar::kFloat16, quantization});
  check_quantizer({1, 40000, Scalar::kBfloat16, Quantization::kRow});
}

TEST_P(WarpWidth, LeavesTheNormalizerAlone) {
  for (const int width : {3, 64, 256, 1001, 20000}) check_normalizer({3, {width}});
}

TEST_P(WarpWidth, LeavesThePublicHeaderAlone) {
  check_block_normalize<1>(GetParam());
  check_block_normalize<8>(GetParam());
}

INSTANTIATE_TEST_SUITE_P(Lanes, WarpWidth, testing::Values(8, 16, 32, 64, 128),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace mixgemm::test
