#include "arch/mbarrier.cuh"

#include "simt/cluster.h"
#include "simt/mbarrier.h"

namespace mixgemm::arch {
namespace {

using emulator::Cluster;

emulator::Mbarrier at(uint64_t* barrier) { return {Cluster::running().block(), barrier}; }

}  // namespace

void init_barrier(uint64_t* barrier, int arrivals) { at(barrier).init(arrivals); }

void fence_barrier_init() { emulator::require_hopper("mbarrier"); }

// This releases a pipeline's stage. The warp then stalls, so that the producer refills the stage
// before the warp can read any more of it.
void arrive_if(bool condition, uint64_t* barrier) {
  if (condition) at(barrier).arrive(0);
  Cluster::running().stall();
}

void arrive_expecting(uint64_t* barrier, int bytes) { at(barrier).arrive(bytes); }

void wait_for_phase(uint64_t* barrier, int parity) { at(barrier).wait_for_phase(parity); }

}  // namespace mixgemm::arch
