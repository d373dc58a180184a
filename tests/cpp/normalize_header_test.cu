#include "support/block_normalize.cuh"

namespace mixgemm::test {
namespace {

TEST(NormalizeHeader, IsSafeBackToBackOnOneScratchArray) {
  check_block_normalize<1>(32);
  check_block_normalize<3>(32);
  check_block_normalize<8>(32);
  check_block_normalize<32>(32);
}

}  // namespace
}  // namespace mixgemm::test
