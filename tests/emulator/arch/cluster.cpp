#include "arch/cluster.cuh"

#include "simt/cluster.h"
#include "simt/mbarrier.h"

namespace mixgemm::arch {

using emulator::Cluster;

void cluster_arrive() {
  emulator::require_hopper("barrier.cluster");
  Cluster& cluster = Cluster::running();
  int64_t& phase = cluster.thread().cluster_phase;
  if (phase >= 0) emulator::fail("two arrivals at the cluster's barrier with no wait between");
  phase = cluster.barrier().phase;
  ++cluster.barrier().arrived;
  cluster.open_if_full(cluster.barrier(), cluster.live_threads());
}

void cluster_wait() {
  emulator::require_hopper("barrier.cluster");
  Cluster& cluster = Cluster::running();
  int64_t& phase = cluster.thread().cluster_phase;
  if (phase < 0) emulator::fail("a wait at the cluster's barrier with no arrival before it");
  if (phase == cluster.barrier().phase)
    cluster.wait(cluster.barrier().waiting, [] { return "the cluster's barrier"; });
  phase = -1;
}

void expect_stores(uint64_t* barrier, int bytes) {
  init_barrier(barrier, 1);
  arrive_expecting(barrier, bytes);
}

void store_async(void* to, uint64_t* barrier, int rank, const void* from, int bytes) {
  emulator::require_hopper("st.async");
  emulator::check_shared("st.async", to, bytes);
  emulator::Block& target = Cluster::running().block(rank);
  const auto in_target = [&](const void* own) {
    return target.shared.data() + shared_address(own);
  };
  void* place = in_target(to);
  Word4 value{};
  std::memcpy(&value, from, bytes);
  emulator::Mbarrier(target, reinterpret_cast<uint64_t*>(in_target(barrier)))
      .start_transfer(place, bytes, [=] { std::memcpy(place, &value, bytes); });
}

}  // namespace mixgemm::arch
