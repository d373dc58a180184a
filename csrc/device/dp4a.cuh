// The dp4a family: streamed weights on the integer pipes.
#pragma once

#include "device/streaming.cuh"
#include "warp/direct_int8.cuh"

namespace mixgemm::dp4a {

template <class Config>
using Launcher = StreamingLauncher<Family::kDp4a, Config, Dp4aProduct<Config>, false>;

}  // namespace mixgemm::dp4a
