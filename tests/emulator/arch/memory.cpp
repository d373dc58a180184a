#include "arch/memory.cuh"

#include "simt/cluster.h"

namespace mixgemm::arch {
namespace {

struct MatrixLoad {
  const Word4* row;
  Word4 result;
};

void execute_matrix_load(void* const* operands) {
  const auto of = [&](int lane) -> MatrixLoad& {
    return *static_cast<MatrixLoad*>(operands[lane]);
  };
  for (int matrix = 0; matrix < 4; ++matrix) {
    for (int row = 0; row < 8; ++row) {
      const Word4 words = *of(8 * matrix + row).row;
      for (int word = 0; word < 4; ++word) of(4 * row + word).result[matrix] = words[word];
    }
  }
}

constexpr emulator::WarpInstruction kMatrixLoad{"ldmatrix", execute_matrix_load, true};

emulator::AsyncCopies& copies() { return emulator::Cluster::running().thread().copies; }

}  // namespace

uint32_t shared_address(const void* pointer) {
  return static_cast<const uint8_t*>(pointer) - emulator::shared_memory();
}

Word4 load_streaming(const void* from) {
  emulator::check_global("ld.global", from, sizeof(Word4));
  return *static_cast<const Word4*>(from);
}

// The hint has no effect here, but Hopper's TMA has rules for it.
void prefetch_to_l2(const void* from, int bytes, bool) {
  if (bytes < 0 || bytes % 16) emulator::fail("a prefetch's size is no multiple of 16");
  if (bytes == 0) return;
  emulator::check_global("prefetch", from, 16);
  emulator::check_global("prefetch", static_cast<const uint8_t*>(from) + bytes - 16, 16);
}

void copy_async(void* to, const void* from, bool valid) {
  emulator::check_shared("cp.async", to, emulator::AsyncCopies::kBytes);
  if (valid) emulator::check_global("cp.async", from, emulator::AsyncCopies::kBytes);
  copies().start(to, valid ? from : nullptr);
}

void commit_copies() { copies().commit(); }

void wait_for_copies(int pending_groups) { copies().wait(pending_groups); }

Word4 load_matrices(const void* row) {
  emulator::check_shared("ldmatrix", row, sizeof(Word4));
  MatrixLoad load{static_cast<const Word4*>(row), {}};
  emulator::converge(kMatrixLoad, &load);
  return load.result;
}

}  // namespace mixgemm::arch
