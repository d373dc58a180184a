// The decode family: streamed weights on tensor cores.
#pragma once

#include "device/streaming.cuh"
#include "warp/direct_float.cuh"
#include "warp/direct_int8.cuh"

namespace mixgemm::decode {

template <class Config>
struct Launcher : StreamingLauncher<Family::kDecode, Config, DirectFloatProduct<Config>,
                                    DirectFloatProduct<Config>::kScalesOutput> {};

template <class Config>
  requires(Config::kInteger)
struct Launcher<Config>
    : StreamingLauncher<Family::kDecode, Config, DirectInt8Product<Config>, false> {};

}  // namespace mixgemm::decode
